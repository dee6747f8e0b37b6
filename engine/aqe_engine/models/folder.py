"""A model on disk: a folder with a card, and a network as weights, as ONNX graphs or as both."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, read_card, write_card

CARD = "card.json"
WEIGHTS = "weights.safetensors"
CONFIG = "config.toml"
LOOK_WEIGHTS = "second-look.safetensors"
LOOK_GRAPH = "second-look.onnx"
MEMORY = "memory.npy"


@dataclass(frozen=True)
class Model:
    folder: Path
    card: Card

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS

    def onnx(self, precision: str) -> Path:
        return self.folder / f"{precision}.onnx"

    @cached_property
    def hash(self) -> str:
        """The digest of the weights or, for a model that is only an ONNX graph, of that; and of any memory."""
        network = file_digest(self.weights if self.weights.exists() else self.onnx("float32"))
        memory = self.card.sha256.get(MEMORY)
        return hashlib.sha256((network + memory).encode()).hexdigest() if memory else network

    def network_files(self) -> list[Path]:
        """Return the files that the detector has."""
        return [path for path in (self.weights, self.onnx("float32"), self.onnx("int8")) if path.is_file()]

    def files(self) -> list[Path]:
        """Return the files that make up the model. Any others in its folder do not."""
        others = (self.folder / name for name in (CARD, CONFIG, LOOK_WEIGHTS, LOOK_GRAPH, MEMORY))
        return [*self.network_files(), *(path for path in others if path.is_file())]

    def check_digest(self, path: Path) -> None:
        """Raise if the card records a digest for one of the model's files that it no longer has."""
        if path.name in self.card.sha256 and not (path.is_file() and file_digest(path) == self.card.sha256[path.name]):
            raise damaged(path)

    def check_weights(self) -> None:
        """Raise if the weights are damaged, or shorter than their own header says."""
        if not self.weights.exists():
            return
        self.check_digest(self.weights)
        data = self.weights.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        try:
            tensors = msgspec.json.decode(data[8:start], type=dict[str, _TensorHeader])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise damaged(self.weights) from error
        if start + max((each.data_offsets[1] for each in tensors.values()), default=-1) != len(data):
            raise damaged(self.weights)


class _TensorHeader(msgspec.Struct):
    data_offsets: tuple[int, int] = (0, 0)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path) -> AqeError:
    return AqeError(f"{path} is damaged. Copy the model again.")


def open_model(folder: Path) -> Model:
    if not (folder / CARD).is_file():
        raise AqeError(f"{folder} is not a model folder: it has no {CARD}.")
    model = Model(folder.resolve(), read_card(folder / CARD))
    if not model.weights.is_file() and not model.onnx("float32").is_file():
        raise AqeError(f"{folder} is not a model folder: it has no {WEIGHTS}.")
    return model


def record_digests(model: Model) -> Model:
    """Record in a finished model's card the digest of each file of its network, by which damage is told."""
    digests = {path.name: file_digest(path) for path in model.files() if path.name not in (CARD, CONFIG)}
    write_card(msgspec.structs.replace(model.card, sha256=digests), model.folder / CARD)
    return open_model(model.folder)

"""A model on disk: a folder with a card, weights and their ONNX."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, read_card

CARD = "card.json"
WEIGHTS = "weights.safetensors"
CONFIG = "config.toml"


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
        return file_digest(self.weights)

    def checked(self, path: Path) -> Path:
        """Return one of the model's files, unless the card records a digest for it that it no longer has."""
        if path.name in self.card.sha256 and file_digest(path) != self.card.sha256[path.name]:
            raise damaged(path)
        return path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path) -> AqeError:
    return AqeError(f"{path} is damaged. Copy the model again.")


def open_model(folder: Path) -> Model:
    for name in (CARD, WEIGHTS):
        if not (folder / name).is_file():
            raise AqeError(f"{folder} is not a model folder: it has no {name}.")
    return Model(folder.resolve(), read_card(folder / CARD))

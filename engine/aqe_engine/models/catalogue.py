"""The models that can be asked for by name: the bundled ones and the user's."""

import os
import shutil
import tempfile
import zipfile
import zlib
from importlib import resources
from pathlib import Path

import platformdirs

from aqe_engine.errors import AqeError
from aqe_engine.models.folder import CARD, WEIGHTS, Model, open_model
from aqe_engine.staging import staged

_MAX_UNPACKED_BYTES = 2**32


def models_folder() -> Path:
    """Return where the user's models are kept; `AQE_MODELS` moves it."""
    return Path(os.environ.get("AQE_MODELS") or platformdirs.user_data_path("aqe-detector", False) / "models")


def listed_folders() -> dict[str, Path]:
    bundled = Path(str(resources.files("aqe_resources") / "models"))
    cards = [card for root in (bundled, models_folder()) for card in sorted(root.glob(f"*/{CARD}"))]
    return {card.parent.name: card.parent for card in cards}


def default_name(device: str) -> str:
    return "accurate" if device == "cuda" and "accurate" in listed_folders() else "fast"


def find_model(name_or_folder: str | Path | None, device: str = "cpu") -> Model:
    """Open a model by its name or its folder; without either, the default for the device."""
    wanted, listed = str(name_or_folder or default_name(device)), listed_folders()
    if wanted in listed:
        return open_model(listed[wanted])
    if Path(wanted).is_dir():
        return open_model(Path(wanted))
    raise AqeError(f"There is no model {wanted!r}. Give a model folder or one of: {', '.join(listed)}.")


def add_model(source: Path) -> Model:
    """Copy a model folder, or a zip of one, into the user's models, under the source's name."""
    name = source.resolve().name if source.is_dir() else source.stem
    if name in listed_folders() or (models_folder() / name).exists():  # many disks take Cars for cars
        raise AqeError(f"There is already a model named {name!r}. Rename {source} and add it again.")
    if source.is_dir():
        return _copy_in(open_model(source), name)
    if not source.exists():
        raise AqeError(f"There is no file or folder {source}.")
    if not zipfile.is_zipfile(source):
        raise AqeError(f"{source} is neither a model folder nor a zip of one.")
    with tempfile.TemporaryDirectory() as unpacked:
        _unpack(source, unpacked)
        cards = list(Path(unpacked).rglob(CARD))
        if len(cards) != 1 or not cards[0].with_name(WEIGHTS).is_file():
            raise AqeError(f"{source} must hold exactly one model: a {CARD} beside a {WEIGHTS}.")
        return _copy_in(open_model(cards[0].parent), name)


def _unpack(source: Path, folder: str) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise AqeError(f"{source} unpacks to over 4 GB, which is too large to be a model.")
            archive.extractall(folder)  # zipfile keeps members within the folder
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise AqeError(f"{source} cannot be unpacked ({error}). Fetch the file again.") from error


def _copy_in(model: Model, name: str) -> Model:
    target = models_folder() / name
    with staged(target) as folder:
        folder.mkdir()
        for file in (model.folder / CARD, model.weights, *model.folder.glob("*.onnx")):
            shutil.copyfile(file, folder / file.name)
    return open_model(target)

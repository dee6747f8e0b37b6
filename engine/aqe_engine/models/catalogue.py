"""The models that can be asked for by name: the bundled ones and the user's."""

import os
import re
from importlib import resources
from pathlib import Path

import platformdirs

from aqe_engine.errors import AqeError
from aqe_engine.models.folder import CARD, Model, open_model

_UNFIT_NAME = re.compile(r'^[-. ]|[. ]$|[\\/:*?"<>|\x00-\x1f\ud800-\udfff]')
_LONGEST_NAME = 80


def models_folder() -> Path:
    """Return where the user's models are kept; `AQE_MODELS` moves it."""
    return Path(os.environ.get("AQE_MODELS") or platformdirs.user_data_path("aqe-detector", False) / "models")


def listed_folders() -> dict[str, Path]:
    return _folders_in(Path(str(resources.files("aqe_resources") / "models"))) | added_folders()


def added_folders() -> dict[str, Path]:
    """Return the user's own models, which alone may be renamed or deleted."""
    return _folders_in(models_folder())


def _folders_in(root: Path) -> dict[str, Path]:
    return {card.parent.name: card.parent for card in sorted(root.glob(f"*/{CARD}"))}


def free_folder(name: str, replacing: Path | None = None) -> Path:
    """Return where to keep a model of this name, unless the name is unfit or belongs to another than `replacing`."""
    if not 0 < len(name) <= _LONGEST_NAME or _UNFIT_NAME.search(name):
        raise AqeError(
            f"A model cannot be named {name!r}. Choose a name of up to {_LONGEST_NAME} characters, without any of "
            '\\/:*?"<>| and with no dot, space or hyphen first, and no dot or space last.'
        )
    folder = models_folder() / name
    holder = listed_folders().get(name, folder)
    # Many disks take Cars for cars.
    if holder.exists() and not (replacing and holder.samefile(replacing)):
        raise AqeError(f"There is already a model named {name!r}. Rename that one, or choose another name.")
    return folder


def default_name(device: str) -> str:
    return "accurate" if device == "cuda" and "accurate" in listed_folders() else "fast"


def find_model(name_or_folder: str | Path | None, device: str = "cpu") -> Model:
    """Open a model by its name or its folder; without either, the default for the device."""
    wanted = str(name_or_folder or default_name(device))
    listed = listed_folders()
    if wanted in listed:
        return open_model(listed[wanted])
    if Path(wanted).is_dir():
        return open_model(Path(wanted))
    if Path(wanted).is_file():
        raise AqeError(f"{wanted} is a file. Add it with `aqe models add`, and then give the model's name.")
    raise AqeError(f"There is no model {wanted!r}. Give a model folder or one of: {', '.join(listed)}.")

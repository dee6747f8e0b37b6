"""The models that can be asked for by name: the bundled ones and the user's."""

import os
from importlib import resources
from pathlib import Path

import platformdirs

from aqe_engine.errors import AqeError
from aqe_engine.models.folder import CARD, Model, open_model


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
    wanted = str(name_or_folder or default_name(device))
    listed = listed_folders()
    if wanted in listed:
        return open_model(listed[wanted])
    if Path(wanted).is_dir():
        return open_model(Path(wanted))
    raise AqeError(f"There is no model {wanted!r}. Give a model folder or one of: {', '.join(listed)}.")

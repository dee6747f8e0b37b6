"""Where a new model may go. It needs no torch, so that a command can refuse at once."""

from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_engine.staging import refuse_unwritable


def refuse_existing_model(folder: Path) -> None:
    """Raise unless a new model can be written to `folder`."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AqeError(f"{folder} already exists, and a model is never overwritten. Choose another name.")
    refuse_unwritable(folder)

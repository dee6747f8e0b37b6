"""`aqe models rename`, `delete` and `export`."""

import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from aqe_engine.backends.loading import check_files
from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, Parent, write_card
from aqe_engine.models.catalogue import added_folders, find_model, free_folder, listed_folders
from aqe_engine.models.folder import CARD, open_model
from aqe_engine.outputs.protection import check_output
from aqe_engine.staging import staged


def rename_model(name: str, new_name: str) -> Path:
    """Rename an added model, and return its new folder. The cards of those that were trained from it follow."""
    folder = _added_folder(name, "renamed")
    model = open_model(folder)
    as_parent = Parent(new_name, model.hash)
    target = folder.rename(free_folder(new_name, replacing=folder))
    _rewrite(replace(model.card, name=new_name), target)
    for other in added_folders().values():
        with suppress(AqeError):  # a damaged model, which the list warns of
            card = open_model(other).card
            if card.parent == Parent(model.card.name, as_parent.hash):
                _rewrite(replace(card, parent=as_parent), other)
    return target


def delete_model(name: str) -> None:
    """Delete an added model's folder, even a damaged one. If that is a link, only the link goes."""
    folder = _added_folder(name, "deleted")
    if folder.is_symlink() or folder.is_junction():
        folder.unlink()
    else:
        shutil.rmtree(folder)


def export_model(name: str, output: Path, *, overwrite: bool) -> None:
    """Write a model's own files as a zip that `aqe models add` takes."""
    model = find_model(name)
    if output.suffix.lower() != ".zip" or output.is_dir():
        raise AqeError(f"A model is exported as a zip, so {output.name} must be a file that ends in .zip.")
    check_output(output, overwrite=overwrite)
    check_files(model)
    with (
        staged(output) as stand_in,
        zipfile.ZipFile(stand_in, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        for file in model.files():
            archive.write(file, f"{model.folder.name}/{file.name}")


def _added_folder(name: str, done: str) -> Path:
    added = added_folders()
    if name in added:
        return added[name]
    if name in listed_folders():
        raise AqeError(f"The model {name} comes with AQE Detector, and cannot be {done}.")
    raise AqeError(f"There is no added model {name!r}. `aqe models` lists them.")


def _rewrite(card: Card, folder: Path) -> None:
    with staged(folder / CARD) as stand_in:
        write_card(card, stand_in)

"""`aqe models add`: copying a model to where it can be asked for by name."""

import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from aqe_engine.backends.loading import check_files
from aqe_engine.errors import AqeError
from aqe_engine.models.catalogue import listed_folders, models_folder
from aqe_engine.models.folder import CARD, Model, open_model
from aqe_engine.staging import staged

_MAX_UNPACKED_BYTES = 2**32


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
        if len(cards) != 1:
            raise AqeError(f"{source} must hold exactly one model: a {CARD} beside its weights.")
        return _copy_in(open_model(cards[0].parent), name)


def _unpack(source: Path, folder: str) -> None:
    from compression.zstd import ZstdError

    try:
        with zipfile.ZipFile(source) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise AqeError(f"{source} unpacks to over 4 GB, which is too large to be a model.")
            archive.extractall(folder)  # zipfile keeps members within the folder
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        ZstdError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault and not the zip's
        raise AqeError(f"{source} cannot be unpacked ({error}). Fetch the file again.") from error


def _copy_in(model: Model, name: str) -> Model:
    check_files(model)
    target = models_folder() / name
    with staged(target) as folder:
        folder.mkdir()
        for file in model.files():
            shutil.copyfile(file, folder / file.name)
    return open_model(target)

"""`aqe models add`: copying a model to where it can be asked for by name."""

import lzma
import shlex
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from aqe_contract.classes import class_key
from aqe_engine.backends.loading import check_files
from aqe_engine.backends.ultralytics_backend import EXPORT_COMMAND, UltralyticsBackend, UnfitGraphError
from aqe_engine.devices import cores
from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, Imported, ObjectClass, write_card
from aqe_engine.models.catalogue import free_folder
from aqe_engine.models.folder import CARD, Model, open_model, record_digests
from aqe_engine.staging import staged

_MAX_UNPACKED_BYTES = 2**32
_PICKLES = (".pt", ".pth", ".ckpt", ".pkl")
_AS_SCORED = (1.0, 0.0)  # nothing has calibrated such a model, so its confidence starts as its score


def add_model(source: Path, name: str | None = None) -> Model:
    """Copy a model folder, a zip of one or an Ultralytics export into the user's models, by default under its name."""
    if not source.exists():
        raise AqeError(f"There is no file or folder {source}.")
    if source.is_file() and source.suffix.lower() in _PICKLES:
        raise AqeError(
            f"{source} is a pickle, which can run any code when it is opened, so it is never read. If it is an "
            f"Ultralytics OBB model, run `{EXPORT_COMMAND.format(shlex.quote(source.name))}` and add the .onnx file."
        )
    if name is None:
        name = source.resolve().name if source.is_dir() else source.stem
    target = free_folder(name)
    if source.is_dir():
        return _copy_in(open_model(source), target)
    with tempfile.TemporaryDirectory() as scratch:
        is_graph = source.suffix.lower() == ".onnx"
        return _copy_in(_imported(source, name, Path(scratch)) if is_graph else _unzipped(source, scratch), target)


def _imported(source: Path, name: str, folder: Path) -> Model:
    """Make a model in `folder` of an Ultralytics export."""
    graph = shutil.copyfile(source, folder / "float32.onnx")  # alone, as it will be kept
    try:
        backend = UltralyticsBackend(graph, 1, cores())
    except UnfitGraphError as error:
        raise AqeError(f"{source} {error}") from error
    except AqeError as error:
        raise AqeError(
            f"{source} cannot be run: it is damaged, is not ONNX, or keeps its weights in another file. "
            "Export it again, as one file."
        ) from error
    names = [each for _, each in sorted(backend.metadata.names.items())]
    if len(set(map(class_key, names))) < len(names):
        raise AqeError(f"{source} gives two of its classes one name. Rename one, and export it again.")
    licence = backend.facts.get("license", "not stated")
    card = Card(
        name=name,
        # The file's own description is left out: it names a path on its author's computer, and cards go into reviews.
        description="An Ultralytics OBB model, exported at {1} x {0} px.".format(*backend.metadata.imgsz),
        classes=tuple(ObjectClass(each, confidence=_AS_SCORED) for each in names),
        xi=0.0,
        terms=f"Those of its author. The licence in its file: {licence}.",
        imported=Imported("ultralytics-obb", backend.fixed_px),
    )
    write_card(card, folder / CARD)
    return record_digests(open_model(folder))


def _unzipped(source: Path, folder: str) -> Model:
    if not zipfile.is_zipfile(source):
        raise AqeError(f"{source} is neither a model folder nor a zip of one, and its name does not end in .onnx.")
    _unpack(source, folder)
    cards = list(Path(folder).rglob(CARD))
    if len(cards) != 1:
        raise AqeError(f"{source} must hold exactly one model: a {CARD} beside its weights.")
    return open_model(cards[0].parent)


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


def _copy_in(model: Model, target: Path) -> Model:
    check_files(model)
    with staged(target) as folder:
        folder.mkdir()
        for file in model.files():
            shutil.copyfile(file, folder / file.name)
    return open_model(target)

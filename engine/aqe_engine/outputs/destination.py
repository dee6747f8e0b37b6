"""The files that a job was asked to write."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.imagery.files import file_states
from aqe_engine.imagery.listing import files_read
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.journal import JOURNAL, FileState, last_delivery
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.outputs.dota import DotaSink, refuse_labels
from aqe_engine.outputs.dota_task1 import DotaTask1Sink, refuse_other_results
from aqe_engine.outputs.pictures import PreviewSink, check_picture_name
from aqe_engine.outputs.protection import check_output, refuse_existing
from aqe_engine.outputs.sink import Sink
from aqe_engine.outputs.vectors import check_can_hold, driver_for, holds_only_degrees, write_boxes
from aqe_engine.staging import sidecars, staged
from aqe_engine.store.writer import ReviewWriter
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named


@dataclass(frozen=True)
class Outputs:
    """`path` is a vector file or, with one of the `text_format`s `dota` and `dota-task1`, a folder."""

    path: Path
    text_format: str | None = None
    preview: Path | None = None
    overwrite: bool = False

    @property
    def partial(self) -> Path:
        """The folder that holds a run's unfinished work."""
        return Path(f"{self.path.resolve()}.partial")

    @contextmanager
    def mosaics(self) -> Iterator[Path | None]:
        """Yield the folder for the VRTs that join files into scenes. DOTA text, in each file's own pixels, has none.

        A review needs its VRTs for good, and any other output only while there is a run to resume.
        """
        path = self.path.resolve()
        if self.text_format or self.is_review:
            yield None if self.text_format else path.parent
            return
        folder = path.with_name(f".{path.name}.mosaics")
        try:
            yield folder
        finally:
            if not self.partial.exists():
                shutil.rmtree(folder, ignore_errors=True)

    @property
    def is_review(self) -> bool:
        return not self.text_format and driver_for(self.path) == "GPKG"

    def states(self) -> list[FileState]:
        """Return the name, size and date of each file of the output."""
        files = sorted(self.path.glob("*.txt")) if self.text_format else [self.path, *sidecars(self.path)]
        return file_states(str(file.resolve()) for file in files)

    def for_resuming(self) -> Self:
        """Return these outputs, free to replace what a run with failures left, unless someone has worked in that.

        Merely opening a review can change its file, so there the protection of every overwrite decides.
        """
        delivered = last_delivery(self.partial)
        if delivered is not None and (self.is_review or delivered == self.states()):
            return replace(self, overwrite=True)
        return self

    def check(self, rasters: list[str], area: str | None) -> None:
        """Raise, before any work is done, if the outputs cannot be written or would destroy something."""
        if not self.text_format:
            driver_for(self.path)
        if self.path.exists() and self.path.is_dir() != bool(self.text_format):
            raise AqeError(f"{self.path} must be a {'folder' if self.text_format else 'file'} for this format.")
        if self.partial.exists() and any(self.partial.iterdir()) and not (self.partial / JOURNAL).exists():
            raise AqeError(f"{self.partial} is in the way of the run's working files. Move it, or choose another name.")
        if self.preview:
            check_picture_name(self.preview)
            if len(rasters) > 1:
                raise AqeError("A preview shows one raster. Give only one, or leave out --preview.")
        inputs = files_read(rasters, area)
        for path in filter(None, (self.path, self.preview)):
            check_output(path, inputs, overwrite=self.overwrite)
        if self.text_format == "dota":
            refuse_labels(self.path, rasters)
        elif self.text_format == "dota-task1":
            refuse_other_results(self.path)

    @contextmanager
    def open(self, model: Model, options: Options) -> Iterator[list[Sink]]:
        """Yield the sinks. Their files take their places only if the block ends without an error."""
        with staged(self.path, self.partial) as path, ExitStack() as stack:
            sinks: list[Sink]
            if self.text_format == "dota":
                sinks = [DotaSink(path, model.card, options.min_score)]
            elif self.text_format == "dota-task1":
                sinks = [DotaTask1Sink(path, model.card, options.min_score)]
            elif self.is_review:
                sinks = [
                    ReviewWriter(
                        stack.enter_context(plainly_named(path)), model, options, home=self.path.resolve().parent
                    )
                ]
            else:
                record = path.parent.with_name("record.gpkg")  # in the scratch folder, but not among its results
                sinks = [_ConvertingSink(stack.enter_context(plainly_named(record)), path, model, options)]
            if self.preview:
                sinks.append(PreviewSink(self.preview, model.card, options.min_score))
            yield sinks
            for each in filter(None, (self.path, self.preview)):
                refuse_existing(each, overwrite=self.overwrite)  # one may have appeared during a long run
            for sink in sinks:
                sink.close()


def check_review_name(output: Path) -> None:
    if output.suffix.lower() != ".gpkg":
        raise AqeError(f"A review is a GeoPackage, so {output.name} must end in .gpkg.")


@contextmanager
def naming_write_failures(path: Path) -> Iterator[None]:
    """Say what went wrong where SQLite or GDAL could not write, which they do not report as an `OSError`."""
    try:
        yield
    except (sqlite3.OperationalError, *GDAL_FAILURES) as error:
        raise AqeError(f"{path} could not be written ({error}). Is the disk full?") from error


class _ConvertingSink(ReviewWriter):
    """Any other vector format is an export of the record."""

    def __init__(self, record: Path, target: Path, model: Model, options: Options) -> None:
        super().__init__(record, model, options, crs="EPSG:4326" if holds_only_degrees(target) else None)
        self._target = target

    def begin(self, scene: Scene) -> None:
        try:
            check_can_hold(self._target, scene.crs)
        except AqeError as error:
            raise RasterError(f"{scene.name}: {error}") from error
        super().begin(scene)

    def close(self) -> None:
        super().close()
        write_boxes(self._path, self._target)

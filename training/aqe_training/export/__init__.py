"""A review as other software reads it: its boxes as vectors, or its decisions as training chips."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aqe_engine.errors import AqeError
from aqe_engine.outputs.destination import naming_write_failures
from aqe_engine.outputs.protection import check_output, refuse_existing
from aqe_engine.outputs.vectors import driver_for, write_boxes
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_engine.store.queries import count_boxes
from aqe_engine.store.reader import read_runs


class Exported(NamedTuple):
    written: int
    left_out: Counter[str]


def export_review(
    review: Path, output: Path, kind: str | None, report: Reporter, *, overwrite: bool, rasters: Sequence[str] = ()
) -> Exported:
    """Write chips if `kind` is `dota` or `yolo-obb`, and otherwise the vector format that `output` ends in."""
    check_output(output, [review, *rasters, *(run.source for run in read_runs(review).values())], overwrite=overwrite)
    if kind in ("dota", "yolo-obb"):
        from aqe_training.export.chip_set import write_chip_set

        return Exported(*write_chip_set(review, output, kind, report, rasters))
    if not output.suffix or output.is_dir():
        raise AqeError(f"Name a file, such as {output.stem or 'boxes'}.geojson, or give --format dota or yolo-obb.")
    if driver_for(output) != "GeoJSON" and kind == "geojson":
        raise AqeError(f"--format geojson needs a name that ends in .geojson, not {output.name}.")
    standing, rejected = count_boxes(review)
    with naming_write_failures(output), staged(output) as path:
        write_boxes(review, path)
        refuse_existing(output, overwrite=overwrite)  # it may have appeared, or been opened, meanwhile
    return Exported(standing, +Counter(rejected=rejected))

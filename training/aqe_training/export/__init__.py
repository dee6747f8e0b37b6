"""A review as other software reads it: its boxes as vectors, or its decisions as training chips."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aqe_contract.schema import DETECTIONS
from aqe_engine.errors import AqeError
from aqe_engine.export_choices import ExportChoices
from aqe_engine.outputs.destination import naming_write_failures
from aqe_engine.outputs.protection import check_output, refuse_existing
from aqe_engine.outputs.vectors import driver_for, holds_only_degrees, write_boxes
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_engine.store.queries import count_boxes
from aqe_engine.store.reader import read_runs

_CHIP_FORMATS = ("dota", "yolo-obb", "coco")
_EVERYTHING = ExportChoices()


class Exported(NamedTuple):
    written: int
    left_out: Counter[str]


def export_review(
    review: Path,
    output: Path,
    kind: str | None,
    report: Reporter,
    *,
    overwrite: bool,
    rasters: Sequence[str] = (),
    choices: ExportChoices = _EVERYTHING,
) -> Exported:
    """Write chips if `kind` is one of their formats, and otherwise the vector format that `output` ends in."""
    sources = [run.source for run in read_runs(review).values()]
    check_output(output, [review, choices.zones, *rasters, *sources], overwrite=overwrite)
    if kind in _CHIP_FORMATS:
        from aqe_training.export.chip_set import write_chip_set

        if choices != _EVERYTHING:
            raise AqeError(f"Training chips hold all the decisions, so --format {kind} takes no choice of boxes.")
        return Exported(*write_chip_set(review, output, kind, report, rasters))
    if not output.suffix or output.is_dir():
        raise AqeError(
            f"Name a file, such as {output.stem or 'boxes'}.geojson, or give --format dota, yolo-obb or coco."
        )
    if driver_for(output) != "GeoJSON" and kind == "geojson":
        raise AqeError(f"--format geojson needs a name that ends in .geojson, not {output.name}.")
    standing, rejected = count_boxes(review)
    if choices != _EVERYTHING:
        left_out = _write_chosen(review, output, choices, report, overwrite=overwrite)
        return Exported(standing - left_out.total(), Counter(rejected=rejected) + left_out)
    with naming_write_failures(output), staged(output) as path:
        write_boxes(review, path)
        refuse_existing(output, overwrite=overwrite)  # it may have appeared, or been opened, meanwhile
    return Exported(standing, +Counter(rejected=rejected))


def _write_chosen(
    review: Path, output: Path, choices: ExportChoices, report: Reporter, *, overwrite: bool
) -> Counter[str]:
    """This needs pandas and all the boxes in memory, which a plain export is spared."""
    from aqe_engine.analysis.selection import select_boxes
    from aqe_engine.outputs.tables import save_table

    boxes, left_out = select_boxes(review, choices, report)
    if choices.crs and holds_only_degrees(output) and not boxes.crs.equals("EPSG:4326", ignore_axis_order=True):
        raise AqeError(f"{output.name} can hold only longitude and latitude. Choose another format for that CRS.")
    save_table(boxes, output, DETECTIONS, overwrite=overwrite)
    return left_out

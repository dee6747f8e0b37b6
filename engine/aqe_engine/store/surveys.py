"""What comparisons, reports and learning read from a review."""

import json
from pathlib import Path
from typing import NamedTuple

import geopandas
import pyogrio

from aqe_contract import schema
from aqe_contract.changes import CHANGE_DECISIONS, identity
from aqe_engine.errors import AqeError
from aqe_engine.store.queries import box_table, missing_fields
from aqe_engine.store.reader import query, reading
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named


class Search(NamedTuple):
    """What a run was asked for: a model's name or folder, the score down to which to keep boxes, and `--gsd`."""

    model: str | None
    lowest_score: float
    gsd_m: float | None


def read_box_layer(review: Path, layer: str) -> geopandas.GeoDataFrame:
    """Return every box of a layer that has a shape, the rejected ones too, with its fid as `box_fid`."""
    numbers = ("score", "confidence", "length_m", "width_m", "azimuth_deg", "heading_deg")
    fields = ", ".join(("class", "status", "run", "auto_decision", *numbers))
    sql = f"SELECT geom, fid + 0 AS box_fid, {fields} FROM {box_table(review, layer)}"  # nosec B608
    try:
        with plainly_named(review) as source:
            boxes = pyogrio.read_dataframe(source, sql=sql, on_invalid="fix")
    except GDAL_FAILURES as error:
        raise AqeError(f"The layer `{layer}` of {review} is damaged ({error}). Restore it from a copy.") from error
    boxes = boxes[boxes.geometry.notna() & ~boxes.geometry.is_empty].reset_index(drop=True)
    # A box that was drawn with QGIS's own tools may have neither.
    boxes["class"] = boxes["class"].astype(object).fillna("")
    boxes["status"] = boxes["status"].astype(object).fillna(schema.ADDED)
    return boxes.astype(dict.fromkeys(numbers, float))


def read_reclassed(review: Path) -> list[tuple[int, str]]:
    """Return the fid of each box whose class the analyst changed, with the class that the model gave it."""
    joined = "originals JOIN detections ON detections.fid = originals.detection"
    return query(review, f"SELECT detection, originals.class FROM {joined} WHERE originals.class != detections.class")  # nosec B608


def count_dropped(review: Path) -> int:
    """Return how many candidates the analyst let their confidence decide against."""
    if "auto_decision" in missing_fields(review):
        return 0
    return query(review, "SELECT count(*) FROM candidates WHERE auto_decision = ?", schema.DROPPED)[0][0]


def read_searches(review: Path) -> dict[int, Search]:
    settings = {run: json.loads(text) for run, text in query(review, "SELECT run, settings FROM runs")}
    return {
        run: Search(
            each.get("model"), min(each.get("min_score") or 1, each.get("candidate_score") or 1), each.get("gsd")
        )
        for run, each in settings.items()
    }


def read_change_decisions(before: Path, after: Path) -> dict[tuple[int | None, int | None], str]:
    """Return what the analyst has decided about changes between two reviews, by the fids of the two boxes."""
    if not query(after, "SELECT 1 FROM sqlite_master WHERE name = ?", CHANGE_DECISIONS):
        return {}
    with reading(before) as database:
        earlier = identity(database)
    rows = query(after, "SELECT before_fid, after_fid, change FROM change_decisions WHERE earlier = ?", earlier)
    return {(before_fid, after_fid): change for before_fid, after_fid, change in rows}

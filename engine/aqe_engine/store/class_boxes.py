"""What a review holds about one class, read so that QGIS can go on writing to it."""

from pathlib import Path

import numpy as np
import shapely

from aqe_contract import schema
from aqe_contract.blobs import wkb_of
from aqe_contract.classes import class_key, round_classes
from aqe_contract.finding import IS_OPEN_SUGGESTION
from aqe_engine.geometry.boxes import Array
from aqe_engine.store.queries import box_table
from aqe_engine.store.reader import reading

CLASS_BOX = np.dtype([("geometry", object), ("class", object), ("status", object), ("run", int)])

_BOXES_A_READ = 4000  # a decision in QGIS waits for one read at most


def read_class_boxes(review: Path, class_name: str) -> Array:
    """Return the class's detections and candidates, less the suggestions that a new search replaces."""
    rows = []
    for layer, condition in ((schema.DETECTIONS, "1"), (schema.CANDIDATES, f"NOT ({IS_OPEN_SUGGESTION})")):
        # A box that was drawn with QGIS's own tools may have no status and no run.
        fields = f"fid, geom, class, coalesce(status, '{schema.ADDED}'), coalesce(run, 0)"
        sql = f"SELECT {fields} FROM {box_table(review, layer)} WHERE fid > ? AND {condition} ORDER BY fid LIMIT ?"  # nosec B608
        last_fid = -1
        with reading(review) as database:
            while part := database.execute(sql, (last_fid, _BOXES_A_READ)).fetchall():
                last_fid = part[-1][0]
                rows += [
                    (wkb_of(blob), name, status, run)
                    for _, blob, name, status, run in part
                    if blob and class_key(name or "") == class_key(class_name)
                ]
    boxes = np.array(rows, CLASS_BOX)
    boxes["geometry"] = shapely.from_wkb(boxes["geometry"], on_invalid="fix")
    return boxes


def read_round_classes(review: Path) -> list[str]:
    """Return the classes that the analyst has declared round."""
    with reading(review) as database:
        return round_classes(database)

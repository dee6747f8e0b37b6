"""Taking what `aqe find` suggests into a review, as candidates."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from qgis.core import QgsGeometry

from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS, EXAMPLE_STATUSES
from aqe_plugin.review.core.merge import is_same_class, is_same_object
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.geopackage import centre
from aqe_plugin.review.store.records import Detection
from aqe_plugin.review.store.tables import Tables, reading
from aqe_plugin.shapes import Area


def take_suggestions(
    review: Review, found: Path, class_name: str, grounds: Mapping[int, str], spared: Collection[int], is_asked: bool
) -> int:
    """Put the suggestions of the file `found` in the place of the earlier ones, and return how many were new.

    `grounds` is the WKT of what was searched, by run. The candidates with the `spared` fids stay. A search that
    `is_asked` for is a step of the history. Any other followed from the last decision, and is undone with that.
    """
    with reading(found) as source:
        fresh = [Detection(CANDIDATES, row) for row in source.rows(DETECTIONS)]
    areas = {number: Area(QgsGeometry.fromWkt(wkt)) for number, wkt in grounds.items()}
    area_of = {run.number: areas[number] for number in areas for run in review.runs_of_source(review.runs[number])}

    def work(tables: Tables) -> int:
        for row in list(queries.open_suggestions(tables, class_name)):
            area = area_of.get(row["run"])
            if area and row["fid"] not in spared and row["geom"] and area.contains(*centre(row["geom"])):
                tables.delete(CANDIDATES, row)
        # The analyst has gone on deciding while the engine searched.
        new = [box for box in fresh if not _is_taken(tables, box)]
        for box in new:
            tables.insert_box(CANDIDATES, box.values() | {"geom": review.blob(box.geometry)})
        return len(new)

    return review.change_suggestions("search" if is_asked else None, len(fresh), work)


def _is_taken(tables: Tables, box: Detection) -> bool:
    """A model's undecided box of another class is no obstacle: it may be its mistake for this very object."""
    geometry = box.geometry
    bounds = geometry.boundingBox()
    others = (Detection(table, row) for table in (DETECTIONS, CANDIDATES) for row in tables.near(table, bounds))
    rivals = (other for other in others if is_same_class(box, other) or other.status in EXAMPLE_STATUSES)
    return any(is_same_object(box, geometry, other) for other in rivals)

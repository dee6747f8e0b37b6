"""Where each run's boxes lie."""

from __future__ import annotations

from qgis.core import QgsRectangle

from aqe_plugin.review.store.tables import Tables


def run_extents(tables: Tables) -> dict[int, QgsRectangle]:
    """Return the bounds of the detections of each run that has any."""
    sql = (
        "SELECT run, min(minx), min(miny), max(maxx), max(maxy) "
        "FROM detections JOIN rtree_detections_geom ON id = fid GROUP BY run"
    )
    return {run: QgsRectangle(*bounds) for run, *bounds in tables.database.execute(sql)}

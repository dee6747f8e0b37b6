"""The intervals that an audit gives the counts of one class, zone by zone."""

from collections.abc import Iterator

import numpy as np
import pandas
import shapely

from aqe_contract.audit import FEWEST_CELLS, Interval, estimate_count
from aqe_contract.classes import class_key
from aqe_engine.analysis.coverage import Coverage
from aqe_engine.analysis.points import Points
from aqe_engine.geometry.boxes import Array
from aqe_engine.store.census import Audit


def audited_zones(
    audit: Audit, key: str, zones: Array, searched: Array, boxes: pandas.DataFrame, coverage: Coverage
) -> Iterator[tuple[int, int, Interval | None]]:
    """Yield the index, the number of checked cells and the interval of each zone that the audit speaks for.

    `searched` is each zone's searched part, and `boxes` are the class's detections.
    """
    keys = [class_key(name) for name in audit.classes]
    if key not in keys:
        return
    checked = coverage.checked[key]
    # A cell that was put off may be a hard one, so those after it do not count yet.
    done = int(np.cumprod(coverage.covers(checked, audit.cells)).sum())
    cells = audit.cells[:done]
    tree = shapely.STRtree(cells)
    baseline = audit.baseline[audit.baseline["label"] == keys.index(key)]
    expected = Points(baseline["x"], baseline["y"])
    found = Points(boxes["x"].to_numpy(), boxes["y"].to_numpy())
    cell_of_expected = _cell_of(expected, len(baseline), cells)
    cell_of_found = _cell_of(found, len(boxes), cells)
    # The audit left out the ground that had been checked before it, where each box is an object.
    is_beyond = np.ones(len(boxes), bool)
    is_beyond[found.within(audit.ground)] = False
    is_certain = boxes["is_decided"].to_numpy()

    for zone in np.flatnonzero(coverage.covers(audit.ground | checked, searched)):
        is_in_zone = np.zeros(done, bool)
        meeting = tree.query(zones[zone], "intersects")
        is_in_zone[meeting] = ~shapely.touches(zones[zone], cells[meeting])
        interval = None
        if is_in_zone.sum() >= FEWEST_CELLS:
            then = expected.within(zones[zone])
            now = found.within(zones[zone])
            errors = np.bincount(cell_of_found[now], minlength=done + 1).astype(float)
            errors -= np.bincount(cell_of_expected[then], baseline["expected"][then], done + 1)
            total = baseline["expected"][then].sum(dtype=float) + is_beyond[now].sum()
            certain = int(is_certain[now].sum())
            interval = estimate_count(total, errors[:done], audit.chances[:done], is_in_zone, audit.population, certain)
        yield int(zone), int(is_in_zone.sum()), interval


def _cell_of(points: Points, count: int, cells: Array) -> Array:
    """Return each point's cell, or the number of cells for a point in none."""
    places = np.full(count, len(cells))
    for place, cell in enumerate(cells):
        places[points.within(cell)] = place
    return places

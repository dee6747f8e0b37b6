"""An audit's draw and interval, and what a count makes of a stored audit."""

import itertools
import json

import numpy as np
import pytest
import shapely

import aqe_engine
from aqe_contract import audit
from support.command import fails
from support.counting import CAR, CarPark, area, zones

CORNERS = list(itertools.product(range(0, 400, 40), range(0, 400, 40)))


def test_each_draw_has_the_chance_that_it_states():
    """If so, the reciprocal of its chance averages to the number of cells that were left."""
    expected = np.array([0.5, 0.5, 0.9, 1.0])
    draws = [
        audit.draw_cells(np.array([1, 1, 1, 0.5, 1]), np.array([0, 0, 1, 2]), expected, np.random.default_rng(seed))
        for seed in range(4000)
    ]
    assert np.mean([1 / draw.chances for draw in draws], axis=0) == pytest.approx([5, 4, 3, 2, 1], rel=0.08)
    assert np.bincount([draw.cells[0] for draw in draws]).argmax() == 0
    assert all(sorted(draw.cells) == [0, 1, 2, 3, 4] for draw in draws)


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_the_interval_holds_the_truth_for_a_model_that_is_overconfident_and_misses_objects(is_reviewed):
    random = np.random.default_rng(0)
    cell_of_box = random.integers(0, 150, 1500)
    confidence = random.beta(3, 1, 1500)
    is_real = random.random(1500) < confidence**2
    truth = np.bincount(cell_of_box, is_real, 400) + random.poisson(0.15, 400)
    expected = np.where(is_reviewed & (confidence < 0.6), is_real, confidence)
    baseline = np.bincount(cell_of_box, expected, 400)
    intervals = []
    for _ in range(400):
        cells, chances = (each[:30] for each in audit.draw_cells(np.ones(400), cell_of_box, expected, random))
        errors = (truth - baseline)[cells]
        intervals.append(audit.estimate_count(baseline.sum(), errors, chances, np.ones(30, bool), 400, 0))
    estimate, low, high = np.transpose(intervals)
    assert np.mean((low <= truth.sum()) & (truth.sum() <= high)) >= 0.93
    assert estimate.mean() == pytest.approx(truth.sum(), rel=0.01)
    assert np.median(high - low) < 0.3 * truth.sum()


def test_cells_without_a_mistake_still_leave_a_margin():
    interval = audit.estimate_count(500, np.zeros(30), np.full(30, 1 / 200), np.ones(30, bool), 200, 100)
    assert interval.low < interval.estimate == 500 < interval.high


@pytest.fixture
def park(tmp_path):
    """A hundred cells with a box of 0.75 in each, and an audit of the northern half that goes from the west."""
    park = CarPark(tmp_path)
    places = [(x + 10, y + 10) for x, y in CORNERS]
    park.add(places, confidence=0.75)
    centres = [area(x, y, x, y).bounds[:2] for x, y in places if y < 200]
    baseline = np.array([(*centre, 0, 0.75) for centre in centres], audit.BASELINE)
    park.append("audits", [area(0, 0, 400, 200)], classes=json.dumps([CAR]), population=50)
    park.execute("ALTER TABLE audits ADD COLUMN baseline BLOB")
    park.execute("UPDATE audits SET baseline = ?", baseline.tobytes())
    park.cells = [area(x, y, x + 40, y + 40) for x, y in CORNERS if y < 200]
    park.append("audit_cells", park.cells, audit=1, position=range(1, 51), chance=1 / np.arange(50, 0, -1))
    return park


def counted(park, **bounds):
    table = aqe_engine.count(park.path, zones(**bounds))
    return table[table["class"] == CAR].set_index("zone")


def test_an_audit_speaks_only_for_zones_on_its_ground_that_have_enough_cells(park):
    park.check(shapely.union_all(park.cells[:20]))
    park.add([(x + 30, y + 30) for x, y in CORNERS if x < 160 and y < 200], "added")
    table = counted(park, north=(0, 0, 400, 200), strip=(0, 0, 400, 40), all=(0, 0, 400, 400), done=(0, 0, 80, 80))
    assert table["basis"].tolist() == ["audit", "too few cells", "model", "checked"]
    assert table["cells"].tolist() == [20, 4, 0, 4]
    assert table["low"].notna().tolist() == [True, False, False, True]
    north = table.loc["north"]
    assert north["low"] < north["estimate"] == 100 < north["high"], "every cell has a missed car"


def test_decisions_outside_the_cells_do_not_pass_for_a_sample(park):
    park.check(shapely.union_all(park.cells[:20]))
    before = counted(park, north=(0, 0, 400, 200)).iloc[0]
    park.execute("UPDATE detections SET status = 'rejected' WHERE fid > 90")
    after = counted(park, north=(0, 0, 400, 200)).iloc[0]
    assert (before["boxes"], after["boxes"]) == (50, 45)
    assert after[["estimate", "low", "high"]].tolist() == before[["estimate", "low", "high"]].tolist()


def test_cells_after_one_that_was_passed_over_do_not_count(park):
    for cell in park.cells[:5] + park.cells[6:30]:
        park.check(cell)
    assert counted(park, north=(0, 0, 400, 200)).iloc[0][["cells", "basis"]].tolist() == [5, "too few cells"]


def test_ground_that_was_checked_before_the_audit_adds_its_own_boxes(park):
    park.check(area(0, 200, 400, 400))
    park.check(shapely.union_all(park.cells[:20]))
    table = counted(park, north=(0, 0, 400, 200), all=(0, 0, 400, 400))
    assert table["estimate"].tolist() == [50, 100]


def test_a_damaged_audit_is_named(park, tmp_path):
    park.execute("UPDATE audits SET baseline = x'00'")
    assert "`audits`" in fails("count", park.path, "-o", tmp_path / "counts.csv")

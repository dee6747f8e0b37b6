import shutil
from pathlib import Path

import pytest
from review.analyst import contents, rows

from aqe_plugin.aqe_contract.schema import FORMAT_VERSION as NOW
from aqe_plugin.errors import Refusal
from aqe_plugin.paths import ROOT
from aqe_plugin.review.store.geopackage import connect
from aqe_plugin.review.store.migrations import migrate

STEPS = {
    NOW + 1: lambda database: database.execute("CREATE TABLE steps AS SELECT 1 AS step"),
    NOW + 2: lambda database: database.execute("INSERT INTO steps VALUES (2)"),
}


def version(path):
    return rows(path, "aqe_format")[0]["version"]


def test_migrations_run_once_and_in_order(cars):
    before = contents(cars)
    migrate(cars, NOW + 2, STEPS)
    migrate(cars, NOW + 2, STEPS)
    assert (version(cars), rows(cars, "steps"), contents(cars)) == (NOW + 2, [{"step": 1}, {"step": 2}], before)


def test_a_migration_that_fails_leaves_the_file_as_it_was(cars):
    with pytest.raises(Refusal):
        migrate(cars, NOW + 2, STEPS | {NOW + 2: lambda database: database.execute("DROP TABLE missing")})
    assert (version(cars), rows(cars, "sqlite_master", "name = 'steps'")) == (NOW, [])


def test_a_file_that_is_up_to_date_is_not_written_to(cars):
    before = cars.read_bytes()
    migrate(cars)
    assert cars.read_bytes() == before


def test_version_2_keeps_every_value_and_gains_room_for_headings(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/fixtures/review-v2.gpkg", tmp_path))
    with connect(path) as database:
        database.execute("ALTER TABLE detections ADD COLUMN heading_deg TEXT DEFAULT 'north'")
    tables = [row["table_name"] for row in rows(path, "gpkg_contents") if row["table_name"] != "aqe_format"]
    before = {table: rows(path, table) for table in tables}
    assert all(before[table] for table in ("originals", "checked_areas", "audit_cells", "change_decisions"))
    migrate(path)
    gained = {
        "detections": {"heading_deg": None, "auto_decision": None, "found_by": None, "own_heading_deg": "north"},
        "candidates": {"heading_deg": None, "auto_decision": None, "found_by": None},
        "originals": {"heading_deg": None, "auto_decision": None, "found_by": None},
        "runs": {"outline_wkt": None, "area_wkt": None},
    }
    for table in tables:
        assert rows(path, table) == [row | gained.get(table, {}) for row in before[table]]
    assert version(path) == NOW


def test_version_1_keeps_every_value_and_gains_a_confidence(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/fixtures/review-v1.gpkg", tmp_path))
    with connect(path) as database:
        database.execute("ALTER TABLE detections ADD COLUMN Confidence TEXT DEFAULT 'high'")
    tables = ("detections", "candidates", "originals", "checked_areas", "unsearched", "runs")
    before = {table: rows(path, table) for table in tables}
    migrate(path)
    for table in tables:
        for old, new in zip(before[table], rows(path, table)):
            assert old.pop("Confidence", None) == new.get("own_confidence")
            if table == "candidates":
                del old["fid"]
            assert old.items() <= new.items()
        assert len(rows(path, table)) == len(before[table])

    boxes = rows(path, "detections") + rows(path, "candidates")
    assert len({box["fid"] for box in boxes}) == len(boxes)
    assert {row["id"] for row in rows(path, "rtree_candidates_geom")} == {
        row["fid"] for row in rows(path, "candidates")
    }
    scored = sorted((box["score"], box["confidence"]) for box in boxes if box["score"])
    assert 0 < scored[0][1] < 0.05 < 0.5 < scored[-1][1] < 1

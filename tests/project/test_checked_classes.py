"""The one reading of a checked area's classes, on which the plugin and training must agree."""

import json
import sqlite3
from contextlib import closing

import pytest

from aqe_contract.classes import CheckedClasses, listed_classes
from support.places import ROOT

KNOWN = ["ship", "small-vehicle", "tennis-court"]
CARD = json.dumps({"classes": [{"name": name} for name in KNOWN]})


class Review:
    """The fields of a review that the reading rests on."""

    def __init__(self, database):
        self.database = database
        database.executescript(
            "CREATE TABLE runs (run INTEGER PRIMARY KEY, source, settings, card);"
            "CREATE TABLE detections (class, score, status, run, found_by);"
            "CREATE TABLE candidates (run, found_by);"
            "CREATE TABLE unsearched (reason, run);"
        )

    def add_run(self, classes=None, source="/a.tif", area=None):
        settings = json.dumps({"classes": classes, "area": area})
        return self.database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", [source, settings, CARD]).lastrowid

    def search(self, classes=None, **options):
        run = self.add_run(classes, **options)
        self.database.execute("INSERT INTO candidates VALUES (?, NULL)", [run])
        return run

    def start_empty(self):
        run = self.add_run()
        self.database.execute("INSERT INTO unsearched VALUES ('not detected', ?)", [run])
        return run

    def label(self, name, run, status="added"):
        score = None if status == "added" else 0.5
        self.database.execute("INSERT INTO detections VALUES (?, ?, ?, ?, NULL)", [name, score, status, run])

    def read(self, listed, run):
        return CheckedClasses(self.database).of(None if listed is None else listed_classes(listed), run)


@pytest.fixture
def review():
    with closing(sqlite3.connect(":memory:")) as database:
        yield Review(database)


def test_a_list_means_its_classes(review):
    run = review.search(["ship"])
    assert review.read(["small-vehicle", "tent"], run) == {"small-vehicle", "tent"}
    assert review.read([], run) == set()


@pytest.mark.parametrize("listed", [None, KNOWN])
def test_all_classes_means_those_that_were_searched_for(review, listed):
    run = review.search(["Small vehicle"])
    review.label("ship", run, "corrected")
    assert review.read(listed, run) == {"small-vehicle"}
    assert review.read(listed, review.search()) == set(KNOWN)
    assert review.read(listed, run) == {"small-vehicle"}, "a later search shows nothing on ground checked before it"


def test_the_analysts_own_classes_count_where_they_vouch_for_a_box(review):
    run = review.search(["ship"])
    review.label("tent", run)
    review.label("crane", run, "rejected")
    assert review.read(None, run) == {"ship", "tent"}
    assert review.read(KNOWN, run) == {"ship"}


def test_an_empty_review_is_checked_for_what_is_labelled(review):
    run = review.start_empty()
    assert review.read(None, run) == set()
    review.label("ship", run)
    assert review.read(None, run) == review.read(KNOWN, run) == {"ship"}


def test_an_empty_review_does_not_become_a_search_by_a_merge(review):
    empty = review.add_run()
    review.label("tent", empty)
    search = review.search(["ship"])
    review.label("ship", search, "accepted")
    assert review.read(None, empty) == {"tent"}
    assert review.read(None, search) == {"ship", "tent"}


def test_a_class_that_was_searched_for_on_part_of_the_ground_does_not_count(review):
    review.search(["ship"])
    assert review.read(None, review.search(area="port.gpkg")) == {"ship"}
    assert review.read(None, review.search(["tennis-court"])) == {"ship", "tennis-court"}


def test_each_raster_has_its_own_classes_whatever_its_signature(review):
    review.search(["ship"], source="https://example.com/a.tif?sig=1")
    other = review.search(["ship", "tennis-court"], source="/b.tif")
    again = review.search(["small-vehicle"], source="https://example.com/a.tif?sig=2")
    assert review.read(None, again) == {"ship", "small-vehicle"}
    assert review.read(None, other) == {"ship", "tennis-court"}
    assert review.read(None, None) == {"ship"}, "an area drawn with QGIS's tools may lie on either"


@pytest.mark.parametrize("text", ["ship", '"ship"', "[1]", '{"ship": 1}', "[" * 100_000], ids=lambda text: text[:11])
def test_anything_but_a_list_of_names_is_an_error(review, text):
    with pytest.raises(ValueError):
        CheckedClasses(review.database).of(text, review.search())


def test_the_first_releases_review_is_checked_for_its_models_classes_and_its_own():
    uri = (ROOT / "tests/fixtures/review-v1.gpkg").as_uri()
    with closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as database:
        (area,) = database.execute("SELECT classes, run FROM checked_areas")
        classes = CheckedClasses(database).of(*area)
    assert len(classes) == 16
    assert {"shed", "small-vehicle"} <= classes


def test_suggestions_from_examples_do_not_make_a_search_of_an_empty_review(review):
    empty = review.start_empty()
    review.database.execute("INSERT INTO candidates VALUES (?, 'examples')", [empty])
    review.database.execute("INSERT INTO detections VALUES ('tent', 0.5, 'accepted', ?, 'examples')", [empty])
    merged = review.search(["ship"])
    review.database.execute("DELETE FROM unsearched")
    assert review.read(None, merged) == {"ship", "tent"}

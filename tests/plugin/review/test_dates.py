"""Two dates are not merged into one review."""

import pytest
from review.made_up import Thing

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.dates import date_of, set_date
from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review


@pytest.fixture
def scene(place, tmp_path):
    def scene(name, date=None, east=0, source=None):
        things = [Thing(east, 0), Thing(east + 30, 30)]
        source = source or f"{name}.tif"
        review = Review(place.write(tmp_path / f"{name}.gpkg", things, source=source, checksum=source))
        set_date(review, date)
        return review

    return scene


def test_a_run_of_another_date_is_refused(scene):
    may = scene("may", "2026-05-02")
    with pytest.raises(Refusal, match="is of 2026-06-14, and this review is of 2026-05-02"):
        merge(may, scene("june", "2026-06-14", east=60))
    assert len(may.runs) == 1


def test_undated_imagery_of_the_same_ground_is_refused_until_both_have_one_date(scene):
    colour = scene("colour")
    grey = scene("grey", east=2)
    with pytest.raises(Refusal, match="same ground"):
        merge(colour, grey)
    for review in (colour, grey):
        set_date(review, "2026-05-02")
    merge(colour, grey)
    assert len(colour.runs) == 2


def test_an_undated_neighbour_is_merged(scene):
    assert merge(scene("west", "2026-05-02"), scene("east", east=60)).added == 2


def test_another_search_of_a_raster_keeps_the_date_that_the_analyst_gave_it(scene):
    review = scene("may", "2026-05-02")
    merge(review, scene("again", "2026-05-30", source="may.tif"))
    assert date_of(review.runs) == "2026-05-02"

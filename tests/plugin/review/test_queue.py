import pytest
from desktop import wait_until
from review.made_up import Thing

from aqe_plugin.review.core.listing import Filter
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection


def listed(path, **wanted):
    queue = Queue(Selection(Review(path)), Filter(**wanted))
    wait_until(lambda: not queue.loading)
    return queue


@pytest.mark.parametrize(
    ("wanted", "fids"),
    [
        ({}, [10, 9]),
        ({"cut_deg": 6.5}, [10, 9, 8, 7]),
        ({"cut_deg": 0}, [10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11]),
        ({"by_score": True}, [11, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]),
        ({"class_name": "tank"}, [11]),
        ({"status": "accepted"}, []),
    ],
)
def test_the_queue_holds_the_doubtful_fifth_unless_told_otherwise(cars, wanted, fids):
    assert listed(cars, **wanted).fids == fids


def test_an_area_holds_the_boxes_centred_in_it(cars, place):
    queue = listed(cars, area_wkt=place.square(-50, 60, 32).asWkt(), cut_deg=0)
    assert queue.fids == [3, 2, 1]
    queue.selection.select(queue.review.detections([3, 4]))
    queue.selection.accept()
    assert (queue.tally.count(None, "unreviewed", 0), queue.tally.count(None, None, 0)) == (2, 3)


def test_errors_left_follow_the_cards_curve_and_the_decisions(place, tmp_path):
    things = [Thing(0, 0, sigma=5.25), Thing(20, 0, sigma=15.25), Thing(40, 0, sigma=40), Thing(60, 0, 40, "tank")]
    queue = listed(place.write(tmp_path / "a.gpkg", things))
    assert queue.tally.errors_left(None, 0) == pytest.approx(0.0525 + 0.31 + 0.5)
    assert queue.tally.errors_left(None, 10) == pytest.approx(0.31 + 0.5)
    queue.resume()
    queue.selection.reject()
    assert queue.tally.errors_left(None, 0) == pytest.approx(0.0525 + 0.31)
    queue.review.undo()
    assert queue.tally.errors_left(None, 0) == pytest.approx(0.0525 + 0.31 + 0.5)


def test_skipped_boxes_come_round_again_and_then_the_queue_ends(cars):
    queue = listed(cars, cut_deg=8)
    queue.resume()
    queue.step(1)
    seen = []
    while queue.selection.single:
        seen.append(queue.selection.single.fid)
        queue.selection.accept()
        queue.move_on()
    assert seen == [9, 8, 10]


def test_a_decision_made_while_listing_is_counted_once(cars):
    queue = Queue(Selection(Review(cars)), Filter(cut_deg=0))
    queue.selection.select(queue.review.detections([10]))
    queue.selection.accept()
    wait_until(lambda: not queue.loading)
    assert (queue.fids[0], queue.tally.count(None, "accepted", 0)) == (9, 1)


class LowestNumberFirst:
    fields = ()

    def priorities(self, columns):
        return -columns["fid"]


def test_a_new_ranking_orders_the_boxes_to_come_and_keeps_the_analysts_place(cars):
    queue = listed(cars, cut_deg=5)
    queue.resume()
    queue.selection.accept()
    queue.move_on()
    queue.rerank(LowestNumberFirst())
    queue.selection.turn(1)  # A write breaks off the ranking, which must then go on.
    wait_until(lambda: queue.fids == [10, 9, 5, 6, 7, 8], 5)
    assert (queue.position, queue.selection.single.fid) == (1, 9)
    queue.move_on()
    assert queue.selection.single.fid == 5


def test_spellings_of_a_class_are_one_class(place, tmp_path):
    things = [Thing(0, 0, 9, "Tank"), Thing(20, 0, 5, "tank"), Thing(40, 0, 2)]
    path = place.write(tmp_path / "a.gpkg", things)
    assert listed(path, class_name="tank").fids == [1, 2]
    assert listed(path, cut_deg=0).fids == [3, 1, 2]

import pytest
from desktop import wait_until
from review.analyst import execute
from review.made_up import Thing

from aqe_plugin.review.core import listing
from aqe_plugin.review.core.index import BoxIndex
from aqe_plugin.review.core.learning import Learning
from aqe_plugin.review.core.listing import Filter
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection


def queue_of(path, **wanted):
    review = Review(path)
    learning = Learning(BoxIndex(review), path.with_name("features"))
    return Queue(Selection(review), learning, Filter(**{"order": listing.ANGLE} | wanted))


def listed(path, **wanted):
    queue = queue_of(path, **wanted)
    wait_until(lambda: not queue.loading)
    return queue


@pytest.mark.parametrize(
    ("wanted", "fids"),
    [
        ({}, [10, 9]),
        ({"cut_deg": 6.5}, [10, 9, 8, 7]),
        ({"cut_deg": 0}, [10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11]),
        ({"class_name": "tank"}, [11]),
        ({"status": "accepted"}, []),
        ({"order": listing.SCORE}, [11, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]),
        ({"order": listing.CLASS}, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]),
        ({"order": listing.SUREST, "status": "candidates"}, [13, 12]),
        ({"order": listing.LEAST_SURE, "least_confidence": 0.25, "most_confidence": 0.8}, [1, 2, 3, 4]),
    ],
)
def test_the_queue_holds_what_its_order_and_filters_say(cars, wanted, fids):
    assert listed(cars, **wanted).fids == fids


def test_boxes_are_sorted_and_filtered_by_length(place, tmp_path):
    path = place.write(
        tmp_path / "a.gpkg", [Thing(20 * n, 0, length=length) for n, length in enumerate((8, 15, 5, 11))]
    )
    assert listed(path, order=listing.LONGEST).fids == [2, 4, 1, 3]
    assert listed(path, order=listing.SHORTEST, least_length_m=6, most_length_m=12).fids == [1, 4]


def test_by_default_false_boxes_missed_ones_and_wrong_angles_come_together(place, tmp_path):
    sure, doubtful, turned = Thing(0, 0), Thing(20, 0, score=0.45), Thing(40, 0, sigma=14)
    path = place.write(tmp_path / "a.gpkg", [sure, doubtful, turned], [Thing(60, 0, score=0.4)])
    assert listed(path, order=Filter().order).fids == [4, 2, 3, 1]


@pytest.mark.parametrize(
    ("by_score", "cut_deg", "order"),
    [("true", 0, listing.SCORE), ("false", 7, listing.ANGLE), ("false", "null", "mistakes")],
)
def test_the_filter_of_an_earlier_release_is_resumed(by_score, cut_deg, order):
    saved = f'{{"by_score": {by_score}, "class_name": "car", "status": null, "area_wkt": null, "cut_deg": {cut_deg}}}'
    wanted = Filter.from_json(saved)
    assert (wanted.order, wanted.class_name, wanted.status) == (order, "car", None)


def test_an_area_holds_the_boxes_centred_in_it(cars, place):
    queue = listed(cars, area_wkt=place.square(-50, 60, 32).asWkt(), cut_deg=0)
    assert queue.fids == [3, 2, 1]
    queue.selection.select(queue.review.detections([3, 4]))
    queue.selection.accept()
    assert (queue.tally.count(None, "unreviewed", 0), queue.tally.count(None, None, 0)) == (2, 3)


def test_expected_mistakes_follow_the_confidences_the_cards_curve_and_the_decisions(place, tmp_path):
    things = [Thing(0, 0, sigma=5), Thing(20, 0, sigma=15), Thing(40, 0, sigma=40), Thing(60, 0, 40, "tank")]
    path = place.write(tmp_path / "a.gpkg", things, [Thing(80, 0)])
    execute(path, "UPDATE detections SET confidence = CASE fid WHEN 1 THEN 0.4 ELSE 0.8 END")
    execute(path, "UPDATE candidates SET confidence = 0.1")
    queue = listed(path)
    at_first = pytest.approx((3 * 0.2, 0.4 + 0.1, 0.8 * (0.3 + 0.5)))
    assert queue.tally.outlook(None).mistakes == at_first
    queue.resume()
    queue.selection.reject()
    assert queue.tally.outlook(None).mistakes == pytest.approx((2 * 0.2, 0.4 + 0.1, 0.8 * 0.3))
    queue.review.undo()
    assert queue.tally.outlook(None).mistakes == at_first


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
    queue = queue_of(cars, cut_deg=0)
    queue.selection.select(queue.review.detections([10]))
    queue.selection.accept()
    wait_until(lambda: not queue.loading)
    assert (queue.fids[0], queue.tally.count(None, "accepted", 0)) == (9, 1)


def test_spellings_of_a_class_are_one_class(place, tmp_path):
    things = [Thing(0, 0, 9, "Tank"), Thing(20, 0, 5, "tank"), Thing(40, 0, 2)]
    path = place.write(tmp_path / "a.gpkg", things)
    assert listed(path, class_name="tank").fids == [1, 2]
    assert listed(path, cut_deg=0).fids == [3, 1, 2]

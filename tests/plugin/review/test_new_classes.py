from desktop import wait_until
from review.analyst import press, rows, statuses
from review.made_up import Thing

from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.training_labels import is_untouched, unchecked_new_classes

KNOWN = ["car", "ship", "tank"]


def draw(review, place, name, east=0, north=0):
    with review.change("new box") as tables:
        decisions.add(tables, review, review.ground.box(place.polygon(Thing(east, north))), name, review.latest_run)


def check(review, place, classes):
    """With no classes, leave the list null, as the first release did."""
    with review.change("check") as tables:
        decisions.check(tables, review, place.square(0, 0, 20), classes or frozenset(), review.latest_run)
        if classes is None:
            tables.update("checked_areas", tables.edits[-1].after, {"classes": None})


def labels(canvas):
    results = canvas.labelingResults()
    return results and [label.labelText for label in results.allLabels()]


def test_a_new_class_needs_ground_that_was_checked_for_it(cars, place, tmp_path):
    review = Review(cars)
    other = Review(place.write(tmp_path / "other.gpkg"))
    data = [cars, other.path, tmp_path]
    check(review, place, None)
    for name in ("Car", "Fuel truck", "tent"):
        draw(review, place, name)
    check(other, place, None)
    assert unchecked_new_classes(data, KNOWN) == {"Fuel truck": cars, "tent": cars}
    check(other, place, frozenset({"fuel_truck"}))
    assert unchecked_new_classes(data, KNOWN) == {"tent": cars}
    assert unchecked_new_classes(data, [*KNOWN, "tent"]) == {}
    check(review, place, None)
    assert unchecked_new_classes([cars], KNOWN) == {}


def test_a_box_drawn_without_the_plugin_is_a_decision(cars):
    review = Review(cars)
    assert is_untouched(cars)
    with review.change("no status") as tables:
        tables.update("detections", tables.row("detections", 1), {"status": None})
    assert not is_untouched(cars)


def test_the_sweep_for_a_class_visits_only_its_boxes_and_decides_nothing_else(page, cars, place, canvas):
    for east, north in ((-70, 60), (70, -60)):
        draw(Review(cars), place, "tent", east, north)
    page.sweep_for("tent", cars)
    sweep = page.workbench.session.sweep
    wait_until(lambda: sweep.cell, 10)
    assert len(sweep.cells) == 2
    assert "every “tent”" in page.workbench.sweep_panel.note.text()
    assert not page.workbench.session.layers.shows_candidates()
    canvas.setExtent(place.square(0, 0, 200).boundingBox())
    canvas.refresh()
    wait_until(lambda: labels(canvas) == ["tent"] * 2, 10)
    press("Space", "Space")
    assert [row["classes"] for row in rows(cars, "checked_areas")] == ['["tent"]'] * 2
    assert statuses(cars).count("unreviewed") == 11

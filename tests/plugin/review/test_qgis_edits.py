from collections import Counter

import pytest
from qgis.core import QgsFeature, QgsGeometry
from review.analyst import contents, messages, press, rows, statuses
from review.made_up import Thing


@pytest.mark.parametrize("stop_editing", [True, False])
def test_saved_edits_follow_the_reviews_rules_and_undo_as_one(start, cars, place, stop_editing):
    workbench = start(cars)
    layer = workbench.session.layers.detections
    before = contents(cars)
    layer.startEditing()
    layer.changeGeometry(1, place.polygon(Thing(0, 0, azimuth=70, length=20)))
    layer.changeAttributeValue(2, layer.fields().indexOf("class"), "ship")
    layer.deleteFeature(3)
    layer.changeAttributeValue(4, layer.fields().indexOf("status"), "accepted")
    triangle = QgsFeature(layer.fields())
    triangle.setGeometry(QgsGeometry.fromPolygonXY([[place.point(*spot) for spot in [(0, 0), (20, 0), (10, 3)]]]))
    layer.addFeature(triangle)
    assert layer.commitChanges(stop_editing)

    after = rows(cars)
    assert statuses(cars)[:5] == ["corrected", "corrected", "rejected", "accepted", "unreviewed"]
    assert (after[0]["length_m"], after[0]["azimuth_deg"]) == pytest.approx((20, 70), abs=0.02)
    assert (after[-1]["class"], after[-1]["status"], after[-1]["run"]) == ("unclassified", "added", 1)
    assert place.measure(after[-1])[:2] == pytest.approx((after[-1]["length_m"], after[-1]["width_m"]), abs=0.01)
    assert sorted(row["detection"] for row in rows(cars, "originals")) == [1, 2]
    assert workbench.queue.tally.count(None, "unreviewed", 0) == 7
    assert (
        layer.featureCount() == rows(cars, "gpkg_ogr_contents", "table_name = 'detections'")[0]["feature_count"] == 12
    )
    workbench.setFocus()
    press("Ctrl+Z")
    assert contents(cars) == before
    layer.rollBack()


def test_decisions_wait_for_unsaved_edits(start, cars):
    layer = start(cars).session.layers.detections
    layer.startEditing()
    layer.deleteFeature(10)
    press("Right", "A")
    assert "unsaved edits" in messages()
    layer.rollBack()
    press("A")
    assert statuses(cars)[9] == "accepted"


@pytest.mark.parametrize("reopen_project", [False, True])
def test_edits_to_a_review_that_is_not_the_open_one_count_too(start, cars, place, iface, project, reopen_project):
    layer_id = start(cars).session.layers.detections.id()
    start(place.write(cars.with_name("other.gpkg")))
    if reopen_project:
        assert project.write(str(cars.with_name("job.qgz")))
        iface.addProject(str(cars.with_name("job.qgz")))
    layer = project.mapLayer(layer_id)
    layer.startEditing()
    layer.changeAttributeValue(1, layer.fields().indexOf("class"), "ship")
    layer.deleteFeature(2)
    assert layer.commitChanges()
    assert statuses(cars)[:3] == ["corrected", "rejected", "unreviewed"]
    assert layer.featureCount() == 11


@pytest.mark.parametrize("edit", ["class", "move", "copy"])
def test_a_bulk_edit_brings_no_rejected_box_back(start, cars, edit):
    layer = start(cars).session.layers.detections
    press("Right", "X", "X")
    # Read first: if editing starts while the map is being drawn, QGIS's own next read may come back empty.
    features = list(layer.getFeatures())
    layer.startEditing()
    for feature in features:
        if edit == "class":
            layer.changeAttributeValue(feature.id(), layer.fields().indexOf("class"), "boat")
        elif edit == "move":
            geometry = feature.geometry()
            geometry.translate(1, 1)
            layer.changeGeometry(feature.id(), geometry)
        else:
            feature["fid"] = None
            layer.addFeature(feature)
    assert layer.commitChanges()
    assert messages() == ""
    expected = {"unreviewed": 9, "added": 9, "rejected": 4} if edit == "copy" else {"corrected": 9, "rejected": 2}
    assert Counter(statuses(cars)) == expected


def test_another_spelling_is_no_correction_and_a_typed_status_stands(start, cars):
    layer = start(cars).session.layers.detections
    press("Right", "X")
    layer.startEditing()
    layer.changeAttributeValue(1, layer.fields().indexOf("class"), "Car")
    layer.changeAttributeValue(10, layer.fields().indexOf("status"), "accepted")
    assert layer.commitChanges()
    assert [(rows(cars)[n]["class"], statuses(cars)[n]) for n in (0, 9)] == [("car", "unreviewed"), ("car", "accepted")]

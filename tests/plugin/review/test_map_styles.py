"""The ways of colouring a review, and the map for showing to others."""

import pytest
from desktop import screenshot, settle, wait_until, zoom_to
from qgis.core import QgsExpressionContextScope, QgsExpressionContextUtils, QgsRenderContext
from review.analyst import press
from review.made_up import Thing

from aqe_plugin.dock.map_section import MapSection
from aqe_plugin.review.style import MOST_LABELS


@pytest.fixture
def section(iface, page):
    section = MapSection(iface, None, page)
    page.layout().insertWidget(0, section)
    settle()
    return section


def colour_by(section, title):
    section.colouring.setCurrentText(title)
    section.colouring.activated.emit(section.colouring.currentIndex())


def legend(layer):
    return [item.label() for item in layer.renderer().legendSymbolItems()]


def drawn(layer, **variables):
    """Return, for each box, how many symbols draw it."""
    renderer = layer.renderer().clone()
    context = QgsRenderContext()
    scope = QgsExpressionContextScope()
    for name, value in variables.items():
        scope.setVariable(name, value)
    context.expressionContext().appendScopes([QgsExpressionContextUtils.layerScope(layer), scope])
    renderer.startRender(context, layer.fields())
    counts = []
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        counts.append(len(renderer.symbolsForFeature(feature, context)))
    renderer.stopRender(context)
    return counts


@pytest.mark.parametrize("title", ["Angle quality", "Class", "Confidence"])
def test_every_box_is_drawn_once_and_a_rejected_one_never_in_print(section, start, cars, title):
    layer = start(cars).session.layers.detections
    press("Right", "X", "A")
    colour_by(section, title)
    assert drawn(layer) == [1] * 11
    assert sorted(drawn(layer, layout_name="A4")) == [0] + [1] * 10


def test_a_presentation_has_a_class_legend_that_follows_the_review(section, start, cars, project):
    session = start(cars).session
    layer = session.layers.detections
    section.presentation.click()
    assert legend(layer) == ["car", "tank"]
    with session.review.change("edit") as tables:
        tables.update("detections", tables.row("detections", 1), {"status": "rejected"})
        tables.update("detections", tables.row("detections", 2), {"class": "It's a 'van'", "status": "corrected"})
    assert legend(layer) == ["car", "It's a 'van'", "tank"]
    assert drawn(layer) == [0] + [1] * 10
    assert not layer.labelsEnabled()
    shown = {each.name() for each in project.layerTreeRoot().checkedLayers()}
    assert shown == {"Detections", "scene"}
    start(cars)
    assert (section.colouring.currentText(), section.presentation.isChecked()) == ("Class", True)


def test_labels_do_not_bury_a_crowd(start, page, place, tmp_path, canvas):
    tents = [Thing(15 * x - 70, 15 * y - 70, name="tent", length=4, width=3) for x in range(10) for y in range(10)]
    start(place.write(tmp_path / "camp.gpkg", tents))
    page.bring_into_view()
    labels = wait_until(lambda: canvas.labelingResults() and canvas.labelingResults().allLabels())
    assert len(labels) <= MOST_LABELS


def test_the_sample_in_each_style(section, start, iface, detected):
    layer = start(detected).session.layers.detections
    press("Right", "X", "A", "A")
    zoom_to(iface, layer)
    screenshot("style-angle")
    colour_by(section, "Confidence")
    assert legend(layer)[0] == "Over 90 % sure"
    screenshot("style-confidence")
    section.presentation.click()
    assert set(legend(layer)) - {"Front"} == {
        box["class"] for box in layer.getFeatures() if box["status"] != "rejected"
    }
    screenshot("style-presentation")

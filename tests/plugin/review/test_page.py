import gc
import json
import threading

import pytest
from desktop import click, settle, wait_until
from qgis.core import QgsExpressionContextUtils, QgsRenderContext, QgsVectorLayer
from qgis.PyQt.QtWidgets import QWidget
from review.analyst import choose, choose_from_menu, messages, press, rows, statuses, type_class
from review.made_up import CARD, Place, Thing

from aqe_plugin.review.page import ReviewPage
from aqe_plugin.review.session import Session
from aqe_plugin.review.style import style_detections

AWKWARD = """=1+'a' "b" <b>&c</b> \\ %1 ?"""


def legend_entries(layer):
    """Return, for each box, the labels of the rules that draw it."""
    renderer = layer.renderer().clone()
    context = QgsRenderContext()
    context.expressionContext().appendScope(QgsExpressionContextUtils.layerScope(layer))
    labels = {rule.ruleKey(): rule.label() for rule in renderer.rootRule().children()}
    renderer.startRender(context, layer.fields())
    entries = []
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        entries.append(
            " and ".join(labels[key] for key in renderer.legendKeysForFeature(feature, context) if key in labels)
        )
    renderer.stopRender(context)
    return entries


def test_each_box_has_one_legend_entry_and_round_ones_are_not_doubtful(start, cars):
    layer = start(cars).session.layers.detections
    press("Right", "Right", "A")
    entries = legend_entries(layer)
    assert entries[:5] == ["Angle ± under 2°", *["Angle ± 2 to 5°"] * 3, "Angle ± 5 to 10°"]
    assert entries[8:] == ["Reviewed", "Angle ± over 10°", "No angle"]


def test_outside_a_review_a_box_without_an_azimuth_or_a_sigma_has_no_angle(tmp_path):
    fields = [{"angle_sigma_deg": sigma, "azimuth_deg": azimuth} for sigma, azimuth in [(7, 9), (7, None), (None, 9)]]
    square = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]]}
    features = [{"type": "Feature", "geometry": square, "properties": {"status": "unreviewed", **f}} for f in fields]
    (tmp_path / "boxes.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    layer = QgsVectorLayer(str(tmp_path / "boxes.geojson"))
    style_detections(layer)
    assert legend_entries(layer) == ["Angle ± 5 to 10°", "No angle", "No angle"]


def test_class_names_stay_text(page, start, place, tmp_path):
    card = {**CARD, "classes": [*CARD["classes"], {"name": AWKWARD, "round": True}]}
    path = place.write(tmp_path / "<i>é #1.gpkg", [Thing(0, 0, 20, AWKWARD), Thing(20, 0, 8)], card=card)
    workbench = start(path)
    assert (workbench.queue.fids, legend_entries(workbench.session.layers.detections)[0]) == ([2], "No angle")
    press("Right", "C")
    type_class(workbench, AWKWARD + "2")
    assert rows(path)[1]["class"] == AWKWARD + "2"
    choose(workbench, workbench.filters.class_name, AWKWARD)
    assert workbench.queue.fids == [1]
    page.open(tmp_path / "<b>gone.gpkg")
    assert "&lt;b&gt;gone.gpkg" in messages()


def test_reopening_the_project_resumes_the_review(page, start, cars, iface, project, tmp_path):
    changes = []
    workbench = start(cars)
    page.review_changed.connect(lambda: changes.append(page.path))
    workbench.queue.refilter(cut_deg=7)
    wait_until(lambda: not workbench.queue.loading)
    press("Right", "A")
    layers = len(project.mapLayers())
    assert project.write(str(tmp_path / "job.qgz"))
    iface.newProject(False)
    iface.addProject(str(tmp_path / "job.qgz"))
    wait_until(lambda: page.workbench and not page.workbench.queue.loading, 10)
    assert changes == [None, cars]
    assert (page.workbench.queue.fids, len(project.mapLayers())) == ([9, 8, 7], layers)


def test_the_menu_goes_back_to_an_earlier_review_with_its_filter(page, start, cars, canvas, place):
    start(cars).queue.refilter(cut_deg=7)
    wait_until(lambda: not page.workbench.queue.loading)
    start(Place(lon=4.6).write(cars.with_name("far.gpkg"), [Thing(0, 0)], source="far.tif"))
    page.bring_into_view()
    assert not canvas.extent().contains(place.point(0, 0))
    choose_from_menu(page.reviews_menu, "cars")
    assert (page.path, page.workbench.queue.filter.cut_deg) == (cars, 7)
    assert canvas.extent().contains(place.point(0, 0))


def test_opening_uses_the_layers_that_the_project_has(start, cars, project):
    layer = project.addMapLayer(QgsVectorLayer(f"{cars}|layername=detections", "mine"))
    start(cars)
    layers = len(project.mapLayers())
    assert start(cars).session.layers.detections is layer
    assert len(project.mapLayers()) == layers == 4


@pytest.mark.parametrize("name", ["Candidates", "Checked areas", "scene"])
def test_removing_a_side_layer_does_no_harm(start, cars, project, name):
    sweep = start(cars).session.sweep
    project.removeMapLayer(project.mapLayersByName(name)[0].id())
    press("3", "Space")
    wait_until(lambda: sweep.cell, 10)
    press("A", "Space")
    assert statuses(cars).count("accepted") == 6


def test_export_asks_the_dock(page, start, cars):
    asked = []
    page.export_requested.connect(lambda: asked.append(page.path))
    start(cars)
    click(next(w for w in page.findChildren(QWidget) if w.property("text") == "Export…"))
    assert asked == [cars]


def test_unloading_leaves_nothing_behind(iface, canvas, cars, project):
    items = len(canvas.scene().items())
    threads = threading.active_count()
    page = ReviewPage(iface)
    page.show()
    page.open(cars)
    while page.workbench.queue.loading:
        settle()
    page.workbench.queue.resume()
    tool = canvas.mapTool()
    layer = page.workbench.session.layers.detections
    assert tool is page.workbench.commands.tool
    page.workbench.tabs.setCurrentIndex(1)
    page.unload()
    page.deleteLater()
    settle(50)
    assert canvas.mapTool() is not tool
    assert (len(canvas.scene().items()), threading.active_count()) == (items, threads)
    layer.startEditing()
    layer.deleteFeature(1)
    assert layer.commitChanges()
    assert len(rows(cars)) == 10
    iface.projectRead.emit()
    del page, tool
    settle()
    gc.collect()
    left = [each for each in gc.get_objects() if isinstance(each, Session) and each.review.path == cars]
    assert not left


def test_the_first_box_comes_up_even_if_it_is_asked_for_while_listing(page, cars):
    page.open(cars)
    assert page.workbench.queue.loading
    page.workbench.tabs.setCurrentIndex(2)
    page.begin()
    assert wait_until(lambda: page.workbench.session.selection.single, 10).fid == 2


def test_every_tab_stays_in_sight_in_a_narrow_dock(page, start, place, tmp_path):
    page.setFixedWidth(295)
    bar = start(place.write(tmp_path / f"{'long name ' * 8}.gpkg")).tabs.tabBar()
    assert bar.rect().contains(bar.tabRect(2))

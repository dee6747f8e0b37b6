import pytest
from desktop import settle, wait_until
from qgis.PyQt.QtCore import QEvent, QPoint, Qt
from qgis.PyQt.QtGui import QKeyEvent
from qgis.PyQt.QtWidgets import QAction, QApplication
from review.analyst import MODIFIERS, PLAIN, choose, drag, press, rows, statuses, type_class

from aqe_plugin.review.store.geopackage import from_blob


def test_one_key_decides_and_moves_on(start, cars, canvas):
    workbench = start(cars)
    press("A")
    assert set(statuses(cars)) == {"unreviewed"}, "the first key only brings up the first box"
    assert from_blob(rows(cars)[9]["geom"]).centroid().asPoint().distance(canvas.center()) < 0.01
    press("A")
    assert workbench.progress.count.text() == "1 of these 2 reviewed"
    press("X")
    assert statuses(cars)[8:10] == ["rejected", "accepted"]
    press("Ctrl+Z", "Ctrl+Z", "Ctrl+Shift+Z")
    assert statuses(cars)[8:10] == ["unreviewed", "accepted"]
    assert workbench.session.selection.single.fid == 10


def test_turning_and_changing_class(start, cars, place):
    workbench = start(cars)
    press("Right", "E", "Shift+E", "Shift+E", "Q", "Shift+Q", "R", "C")
    type_class(workbench, "sh")
    press("Return")
    row = rows(cars)[9]
    assert (row["class"], row["status"]) == ("ship", "corrected")
    assert place.measure(row) == pytest.approx((10, 4, 125), abs=0.02)
    assert workbench.session.selection.single.fid == 9


def test_a_class_spelt_with_a_space_is_not_a_new_one(start, detected):
    workbench = start(detected)
    press("Right", "C")
    type_class(workbench, "Storage tank")
    assert workbench.session.selection.single.class_name == "storage-tank"


def test_a_decision_dates_the_geopackage(start, cars):
    start(cars)
    before = rows(cars, "gpkg_contents", "table_name = 'detections'")[0]["last_change"]
    press("Right", "A")
    assert rows(cars, "gpkg_contents", "table_name = 'detections'")[0]["last_change"] > before


def test_the_wedge_spans_sigma_to_either_side(start, cars, place):
    workbench = start(cars)
    press("Right")
    ground = workbench.session.review.ground
    wedge = workbench.view.wedge.asGeometry()
    box = ground.box(workbench.session.selection.single.geometry)
    covered = [wedge.contains(ground.frame(box.turned(turn)).point(0, 8)) for turn in (-11, -9, 9, 11, 171)]
    assert covered == [False, True, True, False, True]


def test_a_held_key_does_not_decide_again(start, cars):
    start(cars)
    press("Right")
    QApplication.sendEvent(QApplication.focusWidget(), QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_A, PLAIN, "a", True))
    assert set(statuses(cars)) == {"unreviewed"}


def test_keys_act_on_the_map_but_leave_qgis_its_own_elsewhere(start, cars, iface, canvas):
    fired = []
    own = QAction(iface.mainWindow(), shortcut="X", triggered=lambda: fired.append(True))
    iface.mainWindow().addAction(own)
    start(cars)
    press("Right")
    canvas.setFocus()
    press("X")
    assert (statuses(cars).count("rejected"), fired) == (1, [])
    iface.actionPan().trigger()
    press("X")
    iface.layerTreeView().setFocus()
    press("X")
    own.deleteLater()
    assert (statuses(cars).count("rejected"), fired) == (1, [True, True])


def test_filters_and_the_histograms_handle(start, cars, canvas, place):
    workbench = start(cars)
    panel = workbench.filters
    queue = workbench.queue
    histogram = workbench.queue_panel.histogram
    drag(histogram, QPoint(round(histogram.x_of(9)), 10), QPoint(round(histogram.x_of(7)), 10))
    wait_until(lambda: queue.fids == [10, 9, 8, 7], 5)
    press("Right", "BracketRight")
    wait_until(lambda: queue.fids == [10, 9, 8], 5)
    choose(workbench, panel.order, "Lowest score first")
    assert workbench.session.selection.single.class_name == "tank"
    choose(workbench, panel.class_name, "car")
    canvas.setExtent(place.square(-65, 60, 12).boundingBox())
    settle()
    choose(workbench, panel.area, "Map view")
    assert queue.fids == [1]


def strike(scan_code, character, modifiers=PLAIN):
    """Press a key as X11 reports it: by its place, and by what the layout types there."""
    event = QKeyEvent(QEvent.Type.KeyPress, ord(character.upper()), modifiers, scan_code, 0, 0, character)
    QApplication.sendEvent(QApplication.focusWidget(), event)
    settle(1)


@pytest.mark.parametrize("on_q_a_x_z", ["йфчя", ";αχζ", "/שסז", "ضشءئ"], ids=["Russian", "Greek", "Hebrew", "Arabic"])
def test_without_latin_letters_keys_go_by_their_place(start, cars, place, on_q_a_x_z):
    q, a, x, z = on_q_a_x_z
    start(cars)
    press("Right")
    strike(24, q, MODIFIERS["Shift"])
    strike(38, a)
    strike(53, x)
    assert statuses(cars)[8:10] == ["rejected", "corrected"]
    assert place.measure(rows(cars)[9])[2] == pytest.approx(25, abs=0.02)
    strike(52, z, MODIFIERS["Ctrl"])
    assert statuses(cars)[8] == "unreviewed"


def test_a_french_keyboard_keeps_its_own_letters_and_reaches_the_signs(start, cars):
    workbench = start(cars)
    press("Right")
    strike(24, "a")
    strike(52, "w", MODIFIERS["Ctrl"])
    assert statuses(cars)[9] == "accepted"
    strike(14, "[", MODIFIERS["Ctrl"] | Qt.KeyboardModifier.AltModifier)
    assert workbench.queue.filter.cut_deg == 8.5
    strike(11, "é")
    assert workbench.tabs.currentWidget() is workbench.gallery_panel


def test_the_legend_says_how_to_draw_while_drawing(start, cars):
    legend = start(cars).legend
    press("N")
    assert "opposite" in legend.text()
    press("Escape")
    assert "accept" in legend.text()


def test_the_boxes_to_come_stay_in_sight(start, detected):
    workbench = start(detected, order=None)
    press("Right", "PageDown")
    table = workbench.queue_panel.table
    assert table.rowAt(table.viewport().height() - 1) >= workbench.queue.position + 2

"""Real key and mouse events, and what they leave on the screen and on disk."""

import sqlite3
from contextlib import closing

from desktop import settle, wait_until
from qgis.PyQt.QtCore import QEvent, QPoint, QPointF, Qt
from qgis.PyQt.QtGui import QMouseEvent
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication
from qgis.utils import iface

MODIFIERS = {"Ctrl": Qt.KeyboardModifier.ControlModifier, "Shift": Qt.KeyboardModifier.ShiftModifier}
LEFT = Qt.MouseButton.LeftButton
NO_BUTTON = Qt.MouseButton.NoButton
PLAIN = Qt.KeyboardModifier.NoModifier


def press(*keys):
    """Press keys such as "A" or "Ctrl+Z" on whatever has the focus."""
    for name in keys:
        *held, key = name.split("+")
        modifiers = PLAIN
        for modifier in held:
            modifiers |= MODIFIERS[modifier]
        QTest.keyClick(QApplication.focusWidget(), getattr(Qt.Key, f"Key_{key}"), modifiers)
        settle(1)


def type_class(workbench, text):
    picker = workbench.commands.picker
    assert picker.isVisible()
    QTest.keyClicks(picker.text, text)
    QTest.keyClick(picker.text, Qt.Key.Key_Return)
    settle()


def choose(workbench, combo, text):
    combo.setCurrentIndex(combo.findText(text))
    assert combo.currentText() == text
    combo.activated.emit(combo.currentIndex())
    wait_until(lambda: not workbench.queue.loading)


def choose_from_menu(menu, text):
    menu.popup(QPoint(100, 100))
    action = next(action for action in menu.actions() if action.text() == text)
    QTest.mouseClick(menu, LEFT, PLAIN, menu.actionGeometry(action).center())


def pixel(workbench, point):
    """Return where a point of the review lies on the map."""
    settings = iface.mapCanvas().mapSettings()
    spot = settings.mapToPixel().transform(settings.layerToMapCoordinates(workbench.session.layers.detections, point))
    return QPoint(round(spot.x()), round(spot.y()))


def click_map(*pixels):
    for spot in pixels:
        QTest.mouseClick(iface.mapCanvas().viewport(), LEFT, PLAIN, spot)
        settle(1)


def drag(widget, start, end):
    QTest.mousePress(widget, LEFT, PLAIN, start)
    # QTest.mouseMove goes through the window system, which does not know that the button is down.
    QApplication.sendEvent(widget, QMouseEvent(QEvent.Type.MouseMove, QPointF(end), NO_BUTTON, LEFT, PLAIN))
    QTest.mouseRelease(widget, LEFT, PLAIN, end)
    settle(1)


def messages():
    return " ".join(item.text() for item in iface.messageBar().items())


def rows(path, table="detections", where="1"):
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(f"SELECT * FROM {table} WHERE {where}")]


def statuses(path):
    return [row["status"] for row in rows(path)]


def contents(path):
    return {table: rows(path, table) for table in ("detections", "candidates", "originals", "checked_areas")}


def execute(path, sql):
    with closing(sqlite3.connect(path)) as database, database:
        # The spatial index's triggers must compile, even for a change that leaves geometries alone.
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, lambda _: None)
        database.execute(sql)

"""Working the panel, and reading what it wrote."""

import contextlib
import json
import os
from pathlib import Path

from desktop import SAMPLE, click, settle, wait_until
from osgeo import gdal
from qgis.core import QgsFeature, QgsGeometry, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from review.analyst import choose_from_menu


def finish(panel, seconds=90):
    wait_until(lambda: panel.task is None, seconds)
    assert not panel.error.text(), panel.error.text()
    settle()


def run(dock):
    click(dock.detect.run_button)
    finish(dock.detect.panel)
    return dock.review.path


def choose_more(dock, text):
    choose_from_menu(dock.detect.more_button.menu(), text)


def open_tab(dock, text):
    bar = dock.tabs.tabBar()
    index = next(index for index in range(bar.count()) if bar.tabText(index) == text)
    QTest.mouseClick(bar, Qt.MouseButton.LeftButton, pos=bar.tabRect(index).center())
    settle()
    assert bar.currentIndex() == index


def rows(path, table="detections"):
    layer = QgsVectorLayer(f"{path}|layername={table}")
    assert layer.isValid()
    return list(layer.getFeatures())


def last_view(path):
    return _json(rows(path, "runs")[-1]["view"])


def last_settings(path):
    return _json(rows(path, "runs")[-1]["settings"])


def _json(value):
    return json.loads(value) if isinstance(value, str) else value


def shown_detections():
    return [layer for layer in QgsProject.instance().mapLayers().values() if "layername=detections" in layer.source()]


def mosaic(folder, side):
    """The sample, `side` times across and down."""
    source = gdal.Open(str(SAMPLE))
    left, step_x, _, top, _, step_y = source.GetGeoTransform()
    width = source.RasterXSize * step_x
    height = source.RasterYSize * step_y
    copies = []
    for index in range(side * side):
        x = left + index % side * width
        y = top + index // side * height
        copies.append(str(folder / f"copy{index}.vrt"))
        gdal.Translate(copies[-1], source, outputBounds=[x, y, x + width, y + height])
    gdal.Translate(str(folder / "mosaic.tif"), gdal.BuildVRT("", copies), creationOptions=["TILED=YES"])
    return folder / "mosaic.tif"


def child_engines():
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_child = f"PPid:\t{os.getpid()}\n" in (process / "status").read_text()
            if is_child and b"aqe_engine" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


def check_everything(path):
    """Accept every box, and mark all the ground round them as checked."""
    boxes, areas = (QgsVectorLayer(f"{path}|layername={table}") for table in ("detections", "checked_areas"))
    status = boxes.fields().indexOf("status")
    assert boxes.dataProvider().changeAttributeValues({fid: {status: "accepted"} for fid in boxes.allFeatureIds()})
    area = QgsFeature(areas.fields())
    area["run"] = 1
    area.setGeometry(QgsGeometry.fromRect(boxes.extent().buffered(20)))
    assert areas.dataProvider().addFeature(area)

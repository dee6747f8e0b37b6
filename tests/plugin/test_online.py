import time
from pathlib import Path

import processing
import pytest
from desktop import SAMPLE, click, screenshot, settle, wait_until
from osgeo import gdal
from panel import rows, run
from qgis.core import QgsCoordinateTransform, QgsGeometry, QgsNetworkAccessManager, QgsRasterLayer, QgsRectangle
from tile_server import HALF_WORLD_M, TileServer, tile_bounds

from aqe_plugin.dock.detect_form import MAP_VIEW
from aqe_plugin.inputs.download import Download, plan_download
from aqe_plugin.inputs.saving import SavingTask


@pytest.fixture
def server(tmp_path):
    server = TileServer(tmp_path)
    yield server
    server.answering.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def add_online(server, project, canvas):
    def add(kind):
        layer = QgsRasterLayer(server.source(kind), kind, "wms")
        assert layer.isValid()
        project.addMapLayer(layer)
        settle()
        scene = QgsRasterLayer(str(SAMPLE))
        canvas.setDestinationCrs(layer.crs())
        canvas.setExtent(QgsCoordinateTransform(scene.crs(), layer.crs(), project).transformBoundingBox(scene.extent()))
        canvas.refresh()
        return layer

    return add


@pytest.mark.parametrize(("kind", "gsd"), [("xyz", "0.37"), ("wmts", "0.37"), ("wms", "0.30")])
def test_online_imagery_is_searched_and_kept(dock, add_online, home, project, kind, gsd):
    layer = add_online(kind)
    form = dock.detect.form
    assert form.area.currentIndex() == MAP_VIEW
    assert f"px at {gsd} m" in form.download_size.text()
    screenshot(f"online-{kind}")
    promised = form.download_size.text()
    path = run(dock)

    kept = Path(rows(path, "runs")[0]["source"])
    assert kept.parent == home
    assert project.mapLayersByName(kept.stem)
    pixels = gdal.Open(str(kept))
    assert f"{pixels.RasterXSize:,} × {pixels.RasterYSize:,} px" in promised
    assert dock.detect.panel.warnings.text() == ""
    assert form.raster.currentLayer() is layer

    in_file = processing.run("aqe:detect", {"INPUT": str(SAMPLE), "OUTPUT": str(home / "file.gpkg")})["OUTPUT"]
    to_web = QgsCoordinateTransform(QgsRasterLayer(str(SAMPLE)).crs(), layer.crs(), project)
    sure = [to_web.transform(box.geometry().centroid().asPoint()) for box in rows(in_file) if box["score"] > 0.4]
    found = QgsGeometry.unaryUnion([box.geometry() for box in rows(path)])
    assert sum(found.contains(centre) for centre in sure) > 0.8 * len(sure) > 10


def test_tiles_that_fail_are_recorded_as_not_searched(dock, add_online, server, canvas):
    add_online("xyz")
    centre = canvas.extent().center()
    side_m = 2 * HALF_WORLD_M / 2**18
    lost = QgsRectangle(*tile_bounds(18, (centre.x() + HALF_WORLD_M) // side_m, (HALF_WORLD_M - centre.y()) // side_m))
    server.fails = lambda bounds: QgsRectangle(*bounds).contains(centre)
    path = run(dock)
    assert "did not load" in dock.detect.panel.warnings.text()
    unsearched = QgsGeometry.unaryUnion([row.geometry() for row in rows(path, "unsearched")])
    assert unsearched.contains(QgsGeometry.fromRect(lost.buffered(-8)))
    assert rows(path)


def test_a_server_that_sends_nothing_is_an_error(dock, add_online, server, home):
    server.fails = lambda bounds: True
    add_online("xyz")
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.task is None)
    assert "sent no imagery" in dock.detect.panel.error.text()
    assert "HTTP 404" in dock.detect.panel.error.text()
    assert not list(home.iterdir())


@pytest.fixture
def download(server, project, home):
    """Save the sample from a layer that is not on the map, so that every request is the download's."""

    def save(kind):
        layer = QgsRasterLayer(server.source(kind), kind, "wms")
        scene = QgsRasterLayer(str(SAMPLE))
        bounds = QgsCoordinateTransform(scene.crs(), layer.crs(), project).transformBoundingBox(scene.extent())
        grid = plan_download(layer, QgsGeometry.fromRect(bounds), 0.5)
        task = SavingTask([Download(layer, grid, home / "pixels.tif")], project)
        said = []
        for signal in (task.warned, task.failed, task.succeeded):
            signal.connect(said.append)
        return wait_until(lambda: said)[0] or ""

    return save


@pytest.mark.parametrize(
    ("kind", "status", "retry_after"), [("xyz", 429, ""), ("xyz", 429, "3"), ("wmts", 503, ""), ("wms", 429, "")]
)
def test_two_seconds_of_refusals_leave_nothing_blank(download, server, home, kind, status, retry_after):
    asked = []

    def refuse_for_a_while():
        asked.append(time.monotonic())
        return status if asked[-1] < asked[0] + 2 else None

    server.status = refuse_for_a_while
    server.retry_after = retry_after
    assert download(kind) == ""
    assert gdal.Open(str(home / "pixels.tif")).ReadAsArray()[3].all()
    if retry_after:
        assert min(when for when in asked if when > asked[0] + 2) >= asked[0] + 3


@pytest.mark.parametrize(
    ("status", "retry_after", "cause"),
    [
        (429, "3600", "limits the rate of requests (HTTP 429). Try again in 60 min"),
        (503, "Fri, 31 Dec 2100 23:59:59 GMT", "overloaded (HTTP 503). Try again in"),
        (500, "", "failing or overloaded (HTTP 500)"),
        (403, "", "refuses access (HTTP 403)"),
    ],
)
def test_a_lasting_refusal_is_named(download, server, home, monkeypatch, status, retry_after, cause):
    monkeypatch.setattr("aqe_plugin.inputs.server._BACK_OFF_S", (0.01, 0.01))
    server.status = lambda: status
    server.retry_after = retry_after
    assert cause in download("xyz")
    assert not list(home.iterdir())


def test_a_silent_server_is_given_up_after_qgis_timeout(download, server):
    server.answering.clear()
    usual_ms = QgsNetworkAccessManager.timeout()
    QgsNetworkAccessManager.setTimeout(1000)
    try:
        assert "did not answer within 1 s" in download("xyz")
    finally:
        QgsNetworkAccessManager.setTimeout(usual_ms)


def test_a_stalled_download_can_be_cancelled(dock, add_online, server, home):
    server.answering.clear()
    add_online("xyz")
    click(dock.detect.run_button)
    settle(300)
    click(dock.detect.panel.cancel_button)
    wait_until(lambda: dock.detect.panel.task is None, 10)
    assert dock.detect.panel.status.text() == "Cancelled."
    assert not list(home.iterdir())


def test_too_large_an_area_is_refused_before_any_download(dock, add_online, canvas, home):
    add_online("xyz")
    canvas.zoomByFactor(100)
    assert "The limit is 250" in dock.detect.form.download_size.text()
    click(dock.detect.run_button)
    assert "The limit is 250" in dock.detect.panel.error.text()
    assert not list(home.iterdir())


def test_processing_searches_an_online_layer(plugin, add_online, canvas, home):
    values = {"INPUT": add_online("xyz"), "EXTENT": canvas.extent(), "OUTPUT": str(home / "web.gpkg")}
    assert processing.run("aqe:detect", values)["COUNT"] > 30
    assert (home / "web-imagery.tif").exists()

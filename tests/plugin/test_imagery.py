"""Several layers, a folder, a date, and formats that only QGIS reads."""

from pathlib import Path

import numpy as np
import processing
import pytest
from desktop import SAMPLE, add_raster, click, screenshot, wait_until
from osgeo import gdal
from panel import choose_more, finish, last_view, rows, run
from qgis.core import (
    QgsApplication,
    QgsFeedback,
    QgsProcessingContext,
    QgsProcessingException,
    QgsRasterLayer,
    QgsReferencedRectangle,
)
from qgis.PyQt.QtTest import QTest

from aqe_plugin.dock.detect_form import MAP_VIEW
from aqe_plugin.inputs.handover import Handover


@pytest.fixture
def tiles(tmp_path):
    """The sample, cut down its middle."""
    source = gdal.Open(str(SAMPLE))
    middle = source.RasterXSize // 2
    paths = [tmp_path / "town" / name for name in ("west.tif", "east.tif")]
    paths[0].parent.mkdir()
    for path, left, width in zip(paths, (0, middle), (middle, source.RasterXSize - middle)):
        gdal.Translate(str(path), source, srcWin=[left, 0, width, source.RasterYSize])
    return paths


@pytest.fixture
def in_memory():
    """Like ECW or MrSID, this is a raster that QGIS's GDAL opens and the engine's cannot."""
    gdal.Translate("/vsimem/ortho.tif", str(SAMPLE))
    yield "/vsimem/ortho.tif"
    gdal.Unlink("/vsimem/ortho.tif")


def detect(home, name="boxes.gpkg", **values):
    return processing.run("aqe:detect", values | {"OUTPUT": str(home / name)})


def test_the_panel_searches_a_folder_as_one_scene(dock, tiles, home, project):
    form = dock.detect.form
    form.imagery.kind.setCurrentText("Folder")
    click(dock.detect.run_button)
    assert "Choose a folder" in dock.detect.panel.error.text()
    form.imagery.folder.setFilePath(str(tiles[0].parent))
    QTest.keyClicks(form.date, "31/03/2026")
    click(dock.detect.run_button)
    assert "such as 2026-03-31" in dock.detect.panel.error.text()
    form.date.setText("2026-03-31")
    path = run(dock)
    screenshot("folder")

    (record,) = rows(path, "runs")
    assert path.name == "town-boxes.gpkg"
    assert record["date"] == "2026-03-31"
    assert project.mapLayersByName(Path(record["source"]).stem)
    assert len(rows(path)) == detect(home, INPUT=str(SAMPLE))["COUNT"]
    form.imagery.kind.setCurrentText("Layer")
    assert form.date.text() == ""


def test_the_panel_searches_several_layers_within_the_view(dock, iface, tiles, canvas, project):
    form = dock.detect.form
    form.imagery.kind.setCurrentText("Layers")
    west, east = (add_raster(iface, path) for path in tiles)
    form.imagery.layers.selectAllOptions()
    canvas.setExtent(QgsRasterLayer(str(SAMPLE)).extent().scaled(0.7))
    form.area.setCurrentIndex(MAP_VIEW)
    view = canvas.extent()
    choose_more(dock, "Preview what the model sees")
    finish(dock.detect.panel)
    (preview,) = (layer for layer in project.mapLayers().values() if "as the model sees it" in layer.name())
    assert all(preview.extent().intersects(layer.extent().buffered(-5)) for layer in (west, east))
    path = run(dock)
    screenshot("layers")
    centres = [box.geometry().centroid().asPoint() for box in rows(path)]
    assert len(rows(path, "runs")) == 1
    assert all(map(view.contains, centres))
    assert all(any(map(layer.extent().contains, centres)) for layer in (west, east))
    assert form.imagery.chosen().layers == [east, west]
    assert form.add_to_review.isChecked()


def test_processing_takes_a_folder_or_several_layers(plugin, tiles, home):
    folder = str(tiles[0].parent)
    ways = {"FOLDER": folder, "INPUT": folder, "LAYERS": list(map(str, tiles))}
    results = [detect(home, f"{name}.gpkg", DATE="2026-03-31", **{name: value}) for name, value in ways.items()]
    assert len({result["COUNT"] for result in results}) == 1
    assert all(len(rows(result["OUTPUT"], "runs")) == 1 and result["COUNT"] for result in results)
    assert rows(results[0]["OUTPUT"], "runs")[0]["date"] == "2026-03-31"
    for values, cause in [({}, "in one way"), (ways, "in one way"), ({"LAYERS": [str(SAMPLE), "lost.tif"]}, "LAYERS")]:
        with pytest.raises(QgsProcessingException, match=cause):
            detect(home, **values)


def test_several_layers_keep_their_secrets_out_of_processings_log(plugin):
    algorithm = QgsApplication.processingRegistry().algorithmById("aqe:detect")
    values = {"LAYERS": [str(SAMPLE), "/vsicurl/http://127.0.0.1:9/a.tif?sig=SECRET"]}
    context = QgsProcessingContext()
    said = algorithm.asPythonCommand(values, context) + str(algorithm.asMap(values, context))
    said += algorithm.asQgisProcessCommand(values, context)[0]
    assert said.count("a.tif") == 3
    assert "SECRET" not in said


def test_the_panel_hands_over_what_the_engine_cannot_read(dock, iface, in_memory, home):
    add_raster(iface, in_memory)
    path = run(dock)
    screenshot("handed-over")
    assert "so QGIS copies it to ortho-boxes-imagery.tif" in dock.detect.panel.notes.text()
    assert sorted(each.name for each in home.glob("*.*[fgl]") if "-wal" not in each.name) == [
        "ortho-boxes-imagery.tif",
        "ortho-boxes.gpkg",
    ]
    direct = detect(home, INPUT=str(SAMPLE))
    assert len(rows(path)) == direct["COUNT"]
    assert last_view(path)["stretch"] == last_view(direct["OUTPUT"])["stretch"]


def test_processing_hands_over_a_part(plugin, in_memory, home):
    layer = QgsRasterLayer(in_memory)
    part = QgsReferencedRectangle(layer.extent().scaled(0.5), layer.crs())
    counts = [
        detect(home, f"{n}.gpkg", INPUT=name, EXTENT=part)["COUNT"] for n, name in enumerate((in_memory, str(SAMPLE)))
    ]
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(("driver", "name"), [("KEA", "ortho.kea"), ("JPEGXL", "ortho.jxl")])
def test_a_format_that_the_engines_gdal_lacks_is_handed_over(plugin, home, tmp_path, driver, name):
    if gdal.GetDriverByName(driver) is None:
        pytest.skip(f"this QGIS has no {driver} driver")
    gdal.Translate(str(tmp_path / name), str(SAMPLE), format=driver)
    boxes = rows(detect(home, INPUT=str(tmp_path / name))["OUTPUT"])
    extent = QgsRasterLayer(str(SAMPLE)).extent()
    assert sum(box.geometry().intersects(extent) for box in boxes) > 30
    assert (home / "boxes-imagery.tif").exists()


def test_a_folder_of_ecw_tiles_is_handed_over_as_one_scene(plugin, tiles, home):
    for tile in tiles:
        tile.rename(tile.with_suffix(".ecw"))  # no free writer exists, and GDAL goes by what a file holds
    (record,) = rows(detect(home, FOLDER=str(tiles[0].parent))["OUTPUT"], "runs")
    assert sorted(Path(name).name for name in gdal.Open(record["source"]).GetFileList()[1:]) == [
        "boxes-1-imagery.tif",
        "boxes-2-imagery.tif",
    ]


def test_a_layer_of_another_provider_is_handed_over(plugin, home):
    extent = QgsRasterLayer(str(SAMPLE)).extent()
    source = gdal.Open(str(SAMPLE))
    bounds = f"{extent.xMinimum()},{extent.yMinimum()},{extent.xMaximum()},{extent.yMaximum()}"
    grid = f"crs=EPSG:32631&extent={bounds}&width={source.RasterXSize}&height={source.RasterYSize}"
    layer = QgsRasterLayer(f'?{grid}&formula="a@1"&a:uri={SAMPLE}&a:provider=gdal', "calculated", "virtualraster")
    assert detect(home, INPUT=layer)["COUNT"] > 30


def test_a_damaged_file_keeps_the_engines_message(dock, iface, home, tmp_path):
    gdal.Translate(str(path := tmp_path / "cut.tif"), str(SAMPLE))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    add_raster(iface, path)
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.task is None)
    assert "damaged or incomplete" in dock.detect.panel.error.text()
    assert not list(home.iterdir())


@pytest.mark.parametrize("form", ["bgrn", "rgba", "palette"])
def test_a_copy_has_the_same_pixels_and_meaning(tmp_path, form):
    meanings = {"bgrn": [5, 4, 3, 0], "rgba": [3, 4, 5, 6], "palette": [2]}[form]
    data_type = gdal.GDT_UInt16 if form == "bgrn" else gdal.GDT_Byte
    source = gdal.GetDriverByName("GTiff").Create(str(tmp_path / "a.tif"), 1100, 70, len(meanings), data_type)
    source.SetGeoTransform((500_000.1, 0.3, 0, 5_000_000.7, 0, -0.45))
    source.SetProjection("EPSG:32631")
    for number, meaning in enumerate(meanings, 1):
        band = source.GetRasterBand(number)
        if form == "palette":
            palette = gdal.ColorTable()
            palette.CreateColorRamp(0, (0, 9, 0, 255), 255, (255, 0, 90, 255))
            band.SetColorTable(palette)
        band.SetColorInterpretation(meaning)
        band.WriteArray(np.random.default_rng(number).integers(0, 4000 if form == "bgrn" else 256, (70, 1100)))
        if form == "bgrn":
            band.SetDescription(["Blue", "Green", "Red", "NIR"][number - 1])
            band.SetNoDataValue(7)
    del band, source
    Handover(QgsRasterLayer(str(tmp_path / "a.tif")), None, tmp_path / "b.tif").save(QgsFeedback())

    source, copy = (gdal.Open(str(tmp_path / name)) for name in ("a.tif", "b.tif"))
    assert np.array_equal(source.ReadAsArray(), copy.ReadAsArray())
    assert copy.GetGeoTransform() == pytest.approx(source.GetGeoTransform(), abs=1e-6)
    keys = ("type", "description", "colorInterpretation", "noDataValue", "colorTable")
    facts = [[list(map(band.get, keys)) for band in gdal.Info(each, format="json")["bands"]] for each in (source, copy)]
    assert facts[0] == facts[1]

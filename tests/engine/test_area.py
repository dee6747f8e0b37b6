"""`--area`, and the record of the ground that was not searched."""

import subprocess
import sys

import geopandas
import numpy as np
import pytest
import shapely
from shapely.affinity import translate

import aqe_engine
from aqe_engine.backends.onnx_backend import OnnxBackend
from support.command import aqe, fails, succeeds
from support.forms import FORMS
from support.matching import layer
from support.rasters import UTM, sample

WEDGE = shapely.Polygon([(592_900, 5_746_600), (593_400, 5_746_600), (593_190, 5_746_950)])


def write_area(path, shapes, crs=UTM, to=None, **options):
    area = geopandas.GeoSeries(shapes, crs=crs)
    (area.to_crs(to) if to else area).to_file(path, **options)
    return path


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    return sample().write(tmp_path_factory.mktemp("area") / "a.tif")


@pytest.fixture(scope="module")
def everything(raster):
    return aqe_engine.detect(raster)


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", UTM), ("a.geojson", 4326), ("a.shp", 3857), ("a.gpkg", 28992)])
def test_an_area_in_any_crs_keeps_the_boxes_centred_in_it(name, crs, raster, everything, tmp_path):
    succeeds(
        "detect", raster, "-o", path := tmp_path / "out.gpkg", "--area", write_area(tmp_path / name, [WEDGE], to=crs)
    )
    inside = everything.centroid.within(WEDGE).sum()
    assert 10 < inside < len(everything) - 10
    assert len(layer(path)) == pytest.approx(inside, abs=3)
    assert layer(path).centroid.within(WEDGE.buffer(0.05)).all()
    (unsearched,) = layer(path, "unsearched").itertuples()
    outside = shapely.box(593_000, 5_746_700, 593_300, 5_747_000) - WEDGE
    assert unsearched.reason == "outside the area"
    assert (unsearched.geometry ^ outside).area < 0.01 * outside.area


def test_an_area_of_the_whole_world_with_stray_shapes_is_the_whole_scene(raster, everything, tmp_path):
    bow_tie = shapely.Polygon([(90, 0), (95, 5), (95, 0), (90, 5)])
    shapes = [shapely.box(-180, -90, 180, 90), bow_tie, None, shapely.Point(4, 52), shapely.Polygon()]
    assert aqe_engine.detect(raster, area=write_area(tmp_path / "a.gpkg", shapes, 4326)).equals(everything)


@pytest.mark.parametrize("form", ["antimeridian in degrees", "antimeridian in metres"])
def test_areas_on_each_side_of_the_antimeridian(form, tmp_path):
    path, ground = FORMS[form](sample(), tmp_path / "a")
    west, east = (write_area(tmp_path / f"{x}.geojson", [shapely.box(x, -17, x + 1, -16)], 4326) for x in (179, -180))
    both = write_area(tmp_path / "b.gpkg", [shapely.Point(ground.transform @ (0, 0)).buffer(900)], ground.crs)
    counts = [len(aqe_engine.detect(path, area=area)) for area in (west, east, both, None)]
    assert min(counts) > 5
    assert counts[0] + counts[1] == pytest.approx(counts[3], abs=4)
    assert counts[2] == counts[3]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_an_area_on_a_picture_is_in_its_pixels(tmp_path):
    picture = sample().in_bytes().write(tmp_path / "a.png", crs=None, transform=None)
    half = shapely.box(0, -600, 600, -300)
    boxes = aqe_engine.detect(picture, area=write_area(tmp_path / "a.gpkg", [half], None), min_score=0.1)
    assert len(boxes) > 5
    assert boxes.centroid.within(half).all()
    assert "no CRS" in fails(
        "detect", picture, "-o", tmp_path / "b.csv", "--area", write_area(tmp_path / "b.gpkg", [half])
    )


def test_an_area_may_lie_beside_points_or_in_the_folders_of_a_kml(raster, tmp_path):
    halves = [WEDGE & shapely.box(x, 0, x + 500, 9e6) for x in (592_650, 593_150)]
    expected = len(aqe_engine.detect(raster, area=write_area(tmp_path / "a.gpkg", [WEDGE], layer="area")))
    beside = write_area(tmp_path / "a.gpkg", [WEDGE.centroid], layer="points")
    rings = (shapely.get_coordinates(half) for half in geopandas.GeoSeries(halves, crs=UTM).to_crs(4326))
    folders = "".join(
        f"<Folder><name>{name}</name><Placemark><Polygon><outerBoundaryIs><LinearRing><coordinates>"
        f"{' '.join(f'{x},{y}' for x, y in ring)}</coordinates></LinearRing></outerBoundaryIs></Polygon></Placemark>"
        "</Folder>"
        for name, ring in zip(("west", "east"), rings, strict=True)
    )
    kml = tmp_path / "a.kml"
    kml.write_text(f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>')
    assert [len(aqe_engine.detect(raster, area=area)) for area in (beside, kml)] == [expected] * 2


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_an_unusable_area_is_refused(raster, tmp_path):
    write_area(tmp_path / "two.gpkg", [WEDGE], layer="a")
    (tmp_path / "junk.gpkg").write_text("junk")
    for area, cause in {
        tmp_path / "missing.gpkg": "There is no file",
        tmp_path / "junk.gpkg": "cannot be read as a vector file",
        write_area(tmp_path / "two.gpkg", [WEDGE], layer="b"): "has 2 layers of polygons: a, b",
        write_area(tmp_path / "lines.gpkg", [WEDGE.boundary]): "holds no polygon",
        write_area(tmp_path / "far.gpkg", [shapely.box(90, -1, 95, 1)], 4326): "does not touch the imagery",
        write_area(tmp_path / "lost.shp", [shapely.box(4, 51, 5, 52)], None): "lost.shp has no CRS",
        write_area(tmp_path / "metres.geojson", [WEDGE], None): "should hold longitudes and latitudes",
    }.items():
        assert cause in fails("detect", raster, "-o", tmp_path / "out.gpkg", "--area", area)
    assert not list(tmp_path.glob("out*"))


def test_empty_ground_is_skipped_and_recorded(tmp_path, monkeypatch):
    run, pixels_run = OnnxBackend.__call__, []

    def counting(self, pixels, min_score):
        pixels_run.append(pixels.size // 3)
        return run(self, pixels, min_score)

    monkeypatch.setattr(OnnxBackend, "__call__", counting)
    island = sample().with_collar(0, 1500).write(tmp_path / "a.tif", tiled=True, compress="lzw")
    result = succeeds("detect", island, "-o", tmp_path / "a.gpkg", "--tile-size", 512, "--gsd", 0.5)
    assert sum(result["counts"].values()) > 5
    assert 600**2 <= sum(pixels_run) < 0.3 * 3600**2
    (unsearched,) = layer(tmp_path / "a.gpkg", "unsearched").itertuples()
    assert unsearched.reason == "no imagery"
    assert unsearched.geometry.area == pytest.approx(1800**2 - 300**2, rel=0.01)
    assert (unsearched.geometry & shapely.box(593_000, 5_746_700, 593_300, 5_747_000)).area == 0


def test_a_raster_without_imagery_is_said_to_be_one(tmp_path):
    blank = sample().having(np.full((1, 300, 300), np.nan, np.float32)).write(tmp_path / "a.tif")
    status, events = aqe("detect", blank, "-o", tmp_path / "a.gpkg")
    assert (status, events[-1]["counts"]) == (0, {})
    assert any("no imagery" in event["message"] for event in events if event["event"] == "warning")


def test_polygons_that_only_touch_the_raster_add_nothing(raster, tmp_path):
    along_an_edge = shapely.box(593_300, 5_746_800, 593_400, 5_746_900)
    at_a_corner = shapely.box(592_900, 5_747_000, 593_000, 5_747_100)
    collared = sample().with_collar(0, 64).write(tmp_path / "collared.tif")
    for path, shift_m in ((raster, 0), (collared, 32)):
        touching = [translate(along_an_edge, shift_m), translate(at_a_corner, -shift_m, shift_m)]
        found = aqe_engine.detect(path, area=write_area(tmp_path / "a.gpkg", [WEDGE, *touching]), gsd=0.5)
        assert found.equals(aqe_engine.detect(path, area=write_area(tmp_path / "b.gpkg", [WEDGE]), gsd=0.5))
        only_touching = write_area(tmp_path / "c.gpkg", touching)
        assert "does not touch" in fails(
            "detect", path, "-o", tmp_path / "o.csv", "--area", only_touching, "--gsd", 0.5
        )


def test_a_corner_beyond_any_map_is_refused(raster, tmp_path):
    area = write_area(tmp_path / "a.gpkg", [shapely.box(593_000, 5_746_800, 1e30, 5_746_900)])
    assert "far beyond any map" in fails("detect", raster, "-o", tmp_path / "o.csv", "--area", area)


def test_python_leaves_its_callers_process_alone(raster, tmp_path):
    (folder := tmp_path / "done!;").mkdir()
    for part in write_area(tmp_path / "a.shp", [WEDGE]).parent.glob("a.*"):
        part.rename(folder / part.name)
    program = """
import os, sys, warnings
import cv2, geopandas, onnxruntime, pyogrio, rasterio.env
def state():
    gdal = [rasterio.env.get_gdal_config(name) for name in ("GDAL_CACHEMAX", "GDAL_PNG_WHOLE_IMAGE_OPTIM")]
    variables = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    return gdal, variables, list(warnings.filters), pyogrio.util.vsi_path, pyogrio.raw.vsi_path
before = state()
import aqe_engine
assert len(aqe_engine.detect(sys.argv[1], area=sys.argv[2])) > 10
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program, raster, folder / "a.shp"], check=True, timeout=60)

"""The same ground gives the same boxes, however it is stored."""

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.transform import GCPTransformer
from rasterio.windows import Window

import aqe_engine
from aqe_engine.models.catalogue import find_model
from support.command import aqe, succeeds
from support.forms import FORMS, GEOMETRIES
from support.matching import agreement, in_pixels, median_shift, read_dota
from support.places import reference
from support.rasters import HALF_METRE, Ground, sample


@pytest.fixture(scope="module", params=["sample", "car park"])
def plain(request, tmp_path_factory):
    """A ground, the minimum score at which to search it, and the boxes of its plain GeoTIFF in its pixels."""
    # The sample's forty best boxes reach down near the usual minimum, where a twin can fall just under it.
    ground, min_score = sample(), 0.1
    if request.param == "car park":
        with rasterio.open(reference("data/rasters/scenes/vegas_parking_rgba_4326.tif")) as file:
            values = file.read([1, 2, 3], window=Window(0, 560, 640, 640))
        ground, min_score = (
            Ground(values, HALF_METRE @ Affine.scale(0.54)),
            0.3 ** find_model("fast").card.second_look.power,
        )
    path = ground.write(tmp_path_factory.mktemp("plain") / "a.tif")
    return ground, min_score, in_pixels(aqe_engine.detect(path, min_score=min_score), ground)


def store(form, ground, folder):
    stored = FORMS[form](ground, folder / "scene")
    return stored if isinstance(stored, tuple) else (stored, ground)


@pytest.mark.parametrize("form", FORMS)
def test_the_same_ground_gives_the_same_boxes(form, plain, tmp_path, record_property):
    ground, min_score, expected = plain
    path, ground = store(form, ground, tmp_path)
    found = in_pixels(aqe_engine.detect(path, min_score=min_score), ground)
    record_property("agreement", agreement(found, expected))
    assert agreement(found, expected) >= 0.9
    assert np.abs(median_shift(found, expected)).max() < 0.25


@pytest.mark.parametrize("form", GEOMETRIES)
def test_dota_text_is_in_the_files_own_pixels(form, tmp_path):
    path, _ = store(form, sample().having(sample().values[:, 200:500]), tmp_path)
    succeeds("detect", path, "-o", tmp_path / "dota", "--format", "dota")
    on_map, in_file = aqe_engine.detect(path), read_dota(tmp_path / "dota/scene.txt")
    columns, rows = shapely.get_coordinates(in_file.centroid).T
    with rasterio.open(path) as file:
        assert on_map.crs == pyproj.CRS(file.crs or 4326)
        if form == "gcps":
            x, y = GCPTransformer(file.gcps[0]).xy(rows, columns, offset="ul")
        elif form == "rpcs":
            x, y = rasterio.transform.xy(file.rpcs, rows, columns, zs=800, offset="ul")
        else:
            x, y = file.transform @ (columns, rows)
    centres = shapely.centroid(on_map.geometry.to_numpy())
    assert len(centres) > 5
    tolerance = 5e-7 if on_map.crs.is_geographic else 0.05
    assert np.column_stack([x, y]) == pytest.approx(shapely.get_coordinates(centres), abs=tolerance, rel=0)


def test_a_world_file_places_a_picture_once_its_crs_is_named(tmp_path):
    ground = sample().in_bytes()
    picture = ground.write(tmp_path / "a.png", crs=None, transform=None)
    (tmp_path / "a.pgw").write_text("0.5\r\n0\r\n0\r\n-0.5\r\n593000.25\r\n5746999.75\r\n")
    expected = aqe_engine.detect(ground.write(tmp_path / "b.tif"))
    assert aqe_engine.detect(picture, crs=32631).equals(expected)

    _, events = aqe("detect", picture, "-o", tmp_path / "a.geojson")
    assert "has no CRS" in events[0]["message"]
    assert "--crs" in events[-1]["message"]
    unnamed = aqe_engine.detect(picture)
    assert unnamed.crs is None
    assert unnamed.length_m.isna().all()
    assert unnamed.intersects(shapely.box(593_000, 5_746_700, 593_300, 5_747_000)).all()

    (tmp_path / "a.prj").write_text(pyproj.CRS(32631).to_wkt("WKT1_ESRI"))
    assert aqe_engine.detect(picture).length_m.equals(expected.length_m)


def test_crs_overrides_a_wrong_one(tmp_path):
    wrong = sample().write(tmp_path / "wrong.tif", crs="EPSG:4326")
    with pytest.raises(aqe_engine.AqeError, match=r"outside its CRS.*--crs"):
        aqe_engine.detect(wrong)
    assert aqe_engine.detect(wrong, crs="EPSG:32631").equals(aqe_engine.detect(sample().write(tmp_path / "right.tif")))


@pytest.mark.parametrize("crs", ['LOCAL_CS["site",UNIT["metre",1]]', "IAU_2015:49910"], ids=["site grid", "Mars"])
def test_a_crs_without_a_place_on_earth_still_gives_metres(crs, tmp_path):
    expected = aqe_engine.detect(sample().write(tmp_path / "utm.tif"))
    boxes = aqe_engine.detect(tmp_path / "utm.tif", crs=crs)
    assert boxes.length_m.to_numpy() == pytest.approx(expected.length_m.to_numpy(), rel=0.002)

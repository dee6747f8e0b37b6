import random

import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsPointXY, QgsRectangle
from review.analyst import rows
from review.made_up import Place, Thing

from aqe_plugin.review.core.ground import Ground, Handle, box_from_clicks, dragged_box
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection

PLACES = {
    "UTM": ("EPSG:32631", 5.9, 51.9),
    "degrees": ("EPSG:4326", 18.9, 69.6),
    "Mercator": ("EPSG:3857", 15.6, 78.2),
    "feet": ("EPSG:32667", -80.0, 40.7),
    "polar": ("EPSG:3031", 120, -75),
    "antimeridian": ("EPSG:32760", 180, -16.8),
}


@pytest.fixture(params=PLACES)
def place(request):
    return Place(*PLACES[request.param])


def test_measures_are_those_on_the_ellipsoid(place):
    ground = Ground(place.crs)
    chance = random.Random(0)
    for _ in range(20):
        thing = Thing(0, 0, azimuth=chance.uniform(1, 179), length=chance.uniform(5, 300), width=chance.uniform(1, 4))
        box = ground.box(place.polygon(thing))
        assert (box.length, box.width, box.azimuth_deg) == pytest.approx(
            (thing.length, thing.width, thing.azimuth), abs=0.02
        )


def test_a_turned_box_stays_rectangular_and_its_fields_follow(place, tmp_path):
    review = Review(place.write(tmp_path / "a.gpkg", [Thing(0, 0, azimuth=170)]))
    selection = Selection(review)
    selection.select(review.detections([1]))
    for _ in range(5):
        selection.turn(5)
    (row,) = rows(review.path)
    assert place.measure(row) == pytest.approx((10, 4, 15), abs=0.02)
    assert (row["length_m"], row["width_m"], row["azimuth_deg"]) == pytest.approx((10, 4, 15), abs=0.02)


@pytest.mark.parametrize(
    ("handle", "start", "end", "expected"),
    [
        (Handle.BODY, (1, 1), (4, 3), Thing(3, 2, azimuth=0)),
        (Handle.FRONT, (0, 5), (3, 7), Thing(0, 1, azimuth=0, length=12)),
        (Handle.LEFT, (-2, 0), (-4, 3), Thing(-1, 0, azimuth=0, width=6)),
        (Handle.RIGHT, (2, 0), (-9, 0), Thing(-1.9, 0, azimuth=0, width=0.2)),
        (Handle.TURN, (0, 8), (5, 5), Thing(0, 0, azimuth=45)),
    ],
)
def test_a_handle_moves_its_own_side_only(handle, start, end, expected):
    place = Place(*PLACES["degrees"])
    ground = Ground(place.crs)
    box = ground.box(place.polygon(Thing(0, 0, azimuth=0.001)))
    moved = ground.polygon(dragged_box(ground, box, handle, place.point(*start), place.point(*end)))
    wanted = place.polygon(expected)
    assert moved.symDifference(wanted).area() < 0.01 * wanted.area()


@pytest.mark.parametrize(
    ("crs", "x", "y", "unit_m"),
    [
        ("EPSG:2263", 984250, 200000, 0.3048),
        ("EPSG:27572", 600000, 2200000, 1),
        ('LOCAL_CS["Site",UNIT["foot",0.3048],AXIS["Easting",EAST],AXIS["Northing",NORTH]]', 0, 0, 0.3048),
    ],
    ids=["another datum", "grads", "site grid"],
)
def test_measures_need_no_way_to_wgs84(crs, x, y, unit_m):
    shape = QgsGeometry.fromRect(QgsRectangle.fromCenterAndSize(QgsPointXY(x, y), 100, 10))
    box = Ground(QgsCoordinateReferenceSystem(crs)).box(shape)
    assert (box.length, box.width, box.azimuth_deg) == pytest.approx((100 * unit_m, 10 * unit_m, 90), rel=1e-3)


def test_three_clicks_give_a_side_and_a_width(place):
    ground = Ground(place.crs)
    box = box_from_clicks(ground, place.point(0, 0), place.point(3, 0), place.point(50, 8)).lengthwise()
    assert (box.length, box.width) == pytest.approx((8, 3), abs=0.01)
    assert ground.polygon(box).contains(place.point(2.9, 7.9))


def test_any_shape_gets_the_smallest_box_round_it(place):
    corners = [(-10, -10), (10, 10), (9, 13), (0, 1), (-12, -8)]
    box = Ground(place.crs).box(QgsGeometry.fromPolygonXY([[place.point(*corner) for corner in corners]]))
    assert (box.length, box.width, box.azimuth_deg) == pytest.approx((21 * 2**0.5, 2 * 2**0.5, 45), abs=0.02)

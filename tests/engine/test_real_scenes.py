"""Every reference raster gives, with default settings, a sensible result or a message that names the cause."""

from collections import Counter

import pytest

from support.command import fails, succeeds
from support.places import reference

# The fewest and the most boxes of a class; "other" is every class not named.
SENSIBLE = {
    "scenes/atlanta_rgbn_nir_tagged_alpha.tif": {"small-vehicle": (1, 20), "other": (0, 4)},
    "scenes/colorado_cars_15cm.tif": {"small-vehicle": (4, 6), "other": (0, 1)},
    "scenes/naip_palm_springs_2020_34.tif": {"small-vehicle": (250, 600), "other": (0, 10)},
    "scenes/naip_palm_springs_2020_53.tif": {"other": (0, 0)},
    "scenes/naip_santa_monica_2020_86.tif": {"small-vehicle": (5, 30), "tennis-court": (1, 3), "other": (1, 7)},
    "scenes/paris_street_rgb_4326.tif": {"small-vehicle": (25, 70), "other": (0, 6)},
    "scenes/rotterdam_tanks_pan_u16.tif": {"storage-tank": (4, 16), "other": (0, 25)},
    "scenes/saotome_market_drone_6cm.tif": {"small-vehicle": (6, 14), "storage-tank": (0, 0), "other": (0, 4)},
    "scenes/vegas_parking_rgba_4326.tif": {"small-vehicle": (350, 700), "ship": (0, 12), "other": (0, 20)},
    "formats/colorado_alpha.tif": {"small-vehicle": (4, 6), "other": (0, 1)},
    "formats/colorado_internal_mask.tif": {"small-vehicle": (4, 6), "other": (0, 1)},
    "formats/colorado_nodata.tif": {"small-vehicle": (4, 6), "other": (0, 1)},
    "formats/389225main_sw_1965_1024.jpg": {"other": (0, 25)},
    "formats/cogeo.tif": {"other": (0, 5)},
    "formats/image_webp.tif": {"other": (0, 5)},
    "formats/RGBA.uint16.tif": {"other": (0, 0)},
    "formats/float_nan.tif": {"other": (0, 0)},
    "formats/rotated.tif": {"other": (0, 0)},
}
TOO_COARSE_M = {
    "all-nodata.tif": 3,
    "byte.tif": 60,
    "cog_gcps_ovr.tif": 201,
    "test_esri_wkt.tif": 10,
    "white-gemini-iv.vrt": 190,
}


@pytest.mark.parametrize(("name", "bounds"), SENSIBLE.items(), ids=SENSIBLE)
def test_a_sensible_result(name, bounds, tmp_path):
    counts = Counter()
    for each, count in succeeds("detect", reference(f"data/rasters/{name}"), "-o", tmp_path / "a.gpkg")[
        "counts"
    ].items():
        counts[each if each in bounds else "other"] += count
    assert all(fewest <= counts[each] <= most for each, (fewest, most) in bounds.items()), counts


@pytest.mark.parametrize(("name", "gsd_m"), TOO_COARSE_M.items())
def test_too_coarse_unless_the_user_insists(name, gsd_m, tmp_path):
    arguments = "detect", reference(f"data/rasters/formats/{name}"), "-o", tmp_path / "a.gpkg"
    assert f"far too coarse: its pixels are {gsd_m} m" in fails(*arguments)
    succeeds(*arguments, "--gsd", gsd_m)


def test_radar_is_refused(tmp_path):
    assert "radar" in fails(
        "detect", reference("data/rasters/formats/sar_complex_rotated.tif"), "-o", tmp_path / "a.csv"
    )

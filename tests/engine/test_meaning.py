"""Pixels mean what the file says: its photometric interpretation, its bands' names and its EXIF rotation."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from aqe_engine.imagery.scene import open_scene
from support.rasters import noise

RGB = noise(low=70, high=200)


def seen(path):
    with open_scene(path) as scene:
        return scene.read(0, 0, scene.width, scene.height).astype(int)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_file_in_which_zero_is_white_is_not_shown_as_a_negative(dtype, tmp_path):
    grey = noise(1, dtype=dtype)
    negative = grey.having(np.iinfo(dtype).max - grey.values).write(tmp_path / "a.tif", photometric="miniswhite")
    assert (seen(negative) == seen(grey.write(tmp_path / "b.tif"))).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_inks_are_shown_as_the_colours_that_they_print(dtype, tmp_path):
    white = np.iinfo(dtype).max
    rgb = RGB.values / 255
    black = 1 - rgb.max(0, keepdims=True)
    inks = (np.concatenate([1 - rgb / (1 - black), black]) * white).round().astype(dtype)
    printed = seen(RGB.having(inks).write(tmp_path / "a.tif", photometric="cmyk"))
    assert np.abs(printed - seen(RGB.having((rgb * white).round().astype(dtype)).write(tmp_path / "b.tif"))).max() <= 2


def test_bands_tagged_as_luma_and_chroma_are_shown_in_colour(tmp_path):
    y, cr, cb = cv2.cvtColor(RGB.values.transpose(1, 2, 0), cv2.COLOR_RGB2YCrCb).transpose(2, 0, 1)
    path = RGB.having(np.stack([y, cb, cr])).write(tmp_path / "a.tif", tags="Y Cb Cr", photometric="minisblack")
    assert np.abs(seen(path) - RGB.values.transpose(1, 2, 0)).max() <= 2


@pytest.mark.parametrize(
    ("names", "dtype", "bands", "said"),
    [
        ("Red Green NIR RedEdge", "uint16", (1, 2, 2), "no blue band, so green stands in"),
        ("NIR Red Green", "uint8", (2, 3, 3), "no blue band"),
        ("red_edge NIR Red", "uint16", (3,), "no green or blue band"),
        ("B2_(Blue) B3_(Green) B4_(Red) B5_(Red-edge)", "uint16", (3, 2, 1), ""),
        ("coastal_blue blue green red", "uint16", (4, 3, 2), ""),
    ],
)
def test_named_bands_are_shown_as_their_colour_and_infrared_never(names, dtype, bands, said, tmp_path, caplog):
    caplog.set_level("INFO", "aqe")
    with open_scene(noise(len(names.split()), dtype=dtype).write(tmp_path / "a.tif", names=names)) as scene:
        assert scene.view.bands == bands
    assert said in caplog.text
    assert "names no band" not in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_read_as_viewers_show_it_and_placed_as_qgis_lays_it_out(orientation, tmp_path):
    stored = np.full((48, 80, 3), 100, np.uint8)
    stored[8:16, 56:64] = 255
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(path := tmp_path / "a.jpg", quality=95, exif=exif)
    with Image.open(path) as picture:
        shown = np.array(ImageOps.exif_transpose(picture))
    with open_scene(path) as scene:
        pixels = scene.read(0, 0, scene.width, scene.height)
        spot = np.argwhere(shown[..., 0] > 200).mean(0)[::-1] + 0.5
        assert np.abs(pixels.astype(int) - shown).max() <= 2
        assert scene.to_file_pixels(spot) == pytest.approx(spot)
        assert scene.transform @ tuple(spot) == pytest.approx((60, -12))

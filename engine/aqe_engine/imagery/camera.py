"""The size of a drone frame's pixels on the ground, from what its camera recorded."""

import math
import re

from rasterio import DatasetReader

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_UNITS_MM = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # by EXIF's FocalPlaneResolutionUnit
# Not GPSAltitude, which is above the sea.
_HEIGHTS = ("RelativeAltitude", "AboveGroundAltitude", "AltitudeAGL", "HeightAboveTakeoff")
_PITCHES = ("GimbalPitchDegree", "CameraPitchDegree")
_LOWEST_M = 5  # heights count from the take-off, so a lower one is more likely of a flight down a slope
_LEAST_TILT_DEG = 20  # some drones write a pitch of 0 whichever way the camera points


def camera_gsd(file: DatasetReader) -> float | None:
    """Return the side of the central pixel on level ground, or None unless the height and the lens are both known."""
    xmp = "".join(file.tags(ns="xml:XMP").values())
    height_m = _xmp_number(xmp, _HEIGHTS)
    if not height_m or height_m < _LOWEST_M or not (focal_px := _focal_length_px(file)):
        return None
    tilt_deg = abs(_xmp_number(xmp, _PITCHES) or 0)
    is_oblique = _LEAST_TILT_DEG <= tilt_deg < 90
    return height_m / focal_px / (math.sin(math.radians(tilt_deg)) if is_oblique else 1)


def _focal_length_px(file: DatasetReader) -> float | None:
    tags = file.tags() | file.tags(ns="EXIF")

    def exif(name: str) -> float:
        number = re.match(r"\(?(\d+\.?\d*)", tags.get(f"EXIF_{name}", ""))
        return float(number[1]) if number else 0.0

    # This comes first, since it still holds for a frame that has been resized.
    if equivalent_mm := exif("FocalLengthIn35mmFilm"):
        return equivalent_mm / _FULL_FRAME_DIAGONAL_MM * math.hypot(file.width, file.height)
    pixels_a_mm = exif("FocalPlaneXResolution") / _UNITS_MM.get(int(exif("FocalPlaneResolutionUnit")), _UNITS_MM[2])
    taken_px = max(exif("PixelXDimension"), exif("PixelYDimension")) or max(file.shape)
    return exif("FocalLength") * pixels_a_mm * max(file.shape) / taken_px or None


def _xmp_number(xmp: str, names: tuple[str, ...]) -> float | None:
    """Return the first of these properties, in any maker's namespace, as an attribute or an element, or a fraction."""
    for name in names:
        if found := re.search(rf""":{name}\s*(?:=\s*["']|>)\s*([-+]?\d{{1,20}}\.?\d*)(?:/([1-9]\d{{0,20}}))?""", xmp):
            return float(found[1]) / float(found[2] or 1)
    return None

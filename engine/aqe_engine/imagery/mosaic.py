"""Which files are one scene: bands to stack, tiles to join, and other dates of the same ground to keep apart."""

import datetime
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from rasterio.errors import RasterioIOError
from rasterio.windows import from_bounds

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.bands import band_name, words
from aqe_engine.imagery.files import open_file
from aqe_engine.imagery.vrt import Part

_NUMBERED_BAND = re.compile(r"b(?:and)?0*(\d+)")
_SATELLITE_BANDS = {2: "blue", 3: "green", 4: "red"}  # Landsat 8's and Sentinel-2's, where band 1 is left out
_SAME_GROUND_SHARE = 0.5  # of the smaller tile
_SAME_SURVEY_DAYS = 30
_SAME_PIXELS = 0.05  # the median difference, as a share of the values' spread
_COMPARED_PX = 128


def stack_bands(parts: Sequence[Part]) -> list[Part]:
    """Join files of one band each that lie on the same pixels, and whose names differ only in the band's."""
    groups: dict[object, list[tuple[str, Part]]] = defaultdict(list)
    for part in parts:
        band, rest = _split_name(part) if len(part.bands) == 1 else ("", [])
        grid = (part.width, part.height, part.dtype, part.crs, part.transform)
        groups[(grid, *rest) if band else part.name].append((band, part))
    stacked = []
    for members in groups.values():
        names = {band for band, _ in members}
        # Two files that end in b1 and b2 are as likely to be anything else.
        is_stack = len(names) == len(members) >= (3 if all(map(str.isdecimal, names)) else 2)
        stacked += [_stacked(members)] if is_stack else [part for _, part in members]
    return stacked


def group_tiles(parts: Sequence[Part]) -> list[list[Part]]:
    """Return the scenes: each a lone part, or tiles that touch or overlap and show the ground at one time."""
    alike: dict[object, list[Part]] = defaultdict(list)
    for part in parts:
        t = part.transform
        is_north_up = t.b == 0 and t.d == 0 and t.a > 0 and t.e < 0
        tags = tuple((band.tag, band.description) for band in part.bands)
        kind = (part.crs, part.dtype, tags, str(part.nodata), part.is_negative, f"{t.a:.5g}", f"{t.e:.5g}")
        alike[kind if is_north_up else part.name].append(part)
    return [scene for tiles in alike.values() for scene in _scenes(tiles)]


def _split_name(part: Part) -> tuple[str, list[str]]:
    """Return the band that a file holds, as a name or a number or empty, and the rest of the file's name."""
    path = Path(part.name)
    found = words(f"{path.parent.name} {re.sub(r'(?i)band[ _-]+(?=[0-9])', 'band', path.stem)}")
    for index in reversed(range(len(found))):
        number = _NUMBERED_BAND.fullmatch(found[index])
        if band := number[1] if number else band_name(found[index]):
            return band, [str(path.parent.parent), *found[:index], *found[index + 1 :]]
    return band_name(part.bands[0].description) or band_name(part.bands[0].tag) or "", []


def _stacked(members: list[tuple[str, Part]]) -> Part:
    members = sorted(members, key=lambda member: member[0].zfill(3))
    numbers = [int(band) for band, _ in members if band.isdecimal()]
    satellite = _SATELLITE_BANDS if numbers[:3] == list(_SATELLITE_BANDS) else {}
    bands = []
    for band, part in members:
        own_name = part.bands[0].description
        description = (own_name or satellite.get(int(band), "")) if band.isdecimal() else band
        bands.append(replace(part.bands[0], tag="undefined", description=description))
    return replace(members[0][1], bands=tuple(bands))


def _scenes(tiles: list[Part]) -> list[list[Part]]:
    if len(tiles) == 1:
        return [tiles]
    footprints = shapely.box(*np.transpose([tile.bounds for tile in tiles]))
    pixel = tiles[0].transform.a
    pairs = shapely.STRtree(footprints).query(footprints, "dwithin", distance=pixel / 2)
    pairs = pairs[:, pairs[0] < pairs[1]]
    shared = shapely.area(footprints[pairs[0]] & footprints[pairs[1]])
    shares = shared / shapely.area(footprints)[pairs].min(0)
    neighbours = pairs.T.tolist()
    rivals = [
        (a, b) for (a, b), share in zip(neighbours, shares, strict=True) if _are_rivals(tiles[a], tiles[b], share)
    ]

    # The words in which rivals' names differ, such as a year, tell the other tiles of each date too.
    names = [set(words(tile.name)) for tile in tiles]
    telling = set().union(*(names[a] ^ names[b] for a, b in rivals))
    series = [name & telling for name in names]
    rivals_of: dict[int, set[int]] = defaultdict(set)
    for a, b in rivals:
        rivals_of[a].add(b)
        rivals_of[b].add(a)

    scene_of = [{index} for index in range(len(tiles))]
    for a, b in neighbours:
        small, large = sorted((scene_of[a], scene_of[b]), key=len)
        if small is not large and series[a] == series[b] and all(rivals_of[each].isdisjoint(large) for each in small):
            large |= small
            for each in small:
                scene_of[each] = large
    scenes = {id(scene): scene for scene in scene_of}.values()
    return [[tiles[index] for index in sorted(scene)] for scene in scenes]


def _are_rivals(a: Part, b: Part, share: float) -> bool:
    """Tell whether two tiles, which have this `share` of the smaller in common, show the same ground at two times."""
    if share < 0.001:
        return False
    if a.date and b.date:
        days = abs((datetime.date.fromisoformat(a.date) - datetime.date.fromisoformat(b.date)).days)
        if days > (0 if share > _SAME_GROUND_SHARE else _SAME_SURVEY_DAYS):
            return True
    is_same_footprint = share > 0.999 and (a.width, a.height) == (b.width, b.height)
    return is_same_footprint or (share > _SAME_GROUND_SHARE and not _show_the_same(a, b))


def _show_the_same(a: Part, b: Part) -> bool:
    """Compare the pixels in the middle of two tiles' overlap."""
    overlap = shapely.box(*a.bounds) & shapely.box(*b.bounds)
    middle = overlap & overlap.centroid.buffer(a.transform.a * _COMPARED_PX / 2).envelope
    try:
        first, second = (_read(tile, middle.bounds) for tile in (a, b))
    except RasterioIOError:
        return False  # searched on its own, it will say what is wrong with it
    is_seen = np.isfinite(first + second) & (first != 0) & (second != 0)
    if not is_seen.any():
        return True
    return bool(np.median(np.abs(first - second)[is_seen]) <= _SAME_PIXELS * np.ptp(first[is_seen]))


def _read(tile: Part, bounds: tuple[float, ...]) -> Array:
    band = tile.bands[0]
    window = from_bounds(*bounds, tile.transform)
    with closing(open_file(band.file)) as file:
        values = file.read(band.index, window=window, out_shape=(_COMPARED_PX, _COMPARED_PX), masked=True)
    return values.astype(float).filled(0)

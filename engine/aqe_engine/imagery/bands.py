"""Which of a raster's bands are red, green and blue: by their names, by a vendor's metadata, or by custom."""

import re
from pathlib import Path

from rasterio import DatasetReader

from aqe_engine.reporting import Reporter

VISIBLE = ("red", "green", "blue")
_WORDS = {
    "red": "red r rouge rot",
    "green": "green g gre grn vert",
    "blue": "blue b blu bleu blau",
    "red edge": "rededge re reg",
    "near infrared": "nir n ir nir1 nir2 infrared nearinfrared pir",
    "coastal": "coastal coastalblue deepblue",
    "yellow": "yellow",
    "panchromatic": "pan panchromatic panchro",
}
_NAMES = {word: name for name, words in _WORDS.items() for word in words.split()}
_TWO_WORDS = re.compile(r"(red|coastal|deep)[\W_]+(edge|blue)")
_DIMAP_BANDS = {"B0": "blue", "B1": "green", "B2": "red", "B3": "near infrared"}
_DIMAP_CHANNEL = re.compile(r"<(?:RED|GREEN|BLUE|ALPHA)_CHANNEL>\s*(\w+)")


def words(text: str) -> list[str]:
    """Return the words and numbers of a band's or a file's name, in lower case."""
    return re.findall(r"[^\W_]+", _TWO_WORDS.sub(r"\1\2", text.lower()))


def band_name(text: str) -> str | None:
    """Return the part of the spectrum that a text such as `Band 4 (Red)` names. A lone letter must stand alone."""
    found = words(text)
    return next((_NAMES[word] for word in found if word in _NAMES and (len(word) > 1 or len(found) == 1)), None)


def holds_bytes(file: DatasetReader) -> bool:
    """ArcGIS widens bytes to 16 bits to make room for a nodata value."""
    return bool(file.dtypes[0] == "uint8" or file.nodata == 256)


def choose_bands(file: DatasetReader, name: str, count: int, report: Reporter) -> tuple[int, ...]:
    """Return three bands, or one as grey, of the first `count`; any after those is alpha."""
    described = [band_name(text or "") for text in file.descriptions]
    tagged = [band_name(tag.name) for tag in file.colorinterp]
    for names in (described, _vendors_names(file), tagged):
        if bands := _visible_bands(names if all(names) else names[:count], name, report):
            return bands
    if count <= 3:
        return (1, 2, 3) if count == 3 else (1,)
    # Aerial cameras write bytes with red first; satellites write more bits, in the order of wavelength.
    bands = (1, 2, 3) if holds_bytes(file) else (3, 2, 1)
    if count == 8:
        bands = (5, 3, 2)
    report.note(f"{name} names no band as red, green or blue. Taking {bands} for those; --bands changes that.")
    return bands


def _visible_bands(names: list[str | None], name: str, report: Reporter) -> tuple[int, ...] | None:
    """A missing colour is filled with its neighbour in the spectrum, which is far more like it than infrared is."""
    present = [colour for colour in VISIBLE if colour in names]
    if not present or (len(present) < 3 and None in names):
        return None
    stand_in = "green" if "green" in present else present[0]
    if len(names) > 1 and (missing := [colour for colour in VISIBLE if colour not in present]):
        report.note(f"{name} has no {' or '.join(missing)} band, so {stand_in} stands in; --bands changes that.")
    if len(present) == 1:
        return (names.index(present[0]) + 1,)
    return tuple(names.index(colour if colour in present else stand_in) + 1 for colour in VISIBLE)


def _vendors_names(file: DatasetReader) -> list[str | None]:
    """Return the bands' names from Maxar's IMD file or Airbus's DIMAP file, if the raster has one that fits."""
    letters = file.tags(ns="IMD").get("bandId", "").strip('" ')
    names = [band_name(letter) for letter in letters] if re.fullmatch("[RGBN]{3,4}", letters) else []
    path = Path(file.name)
    dimap = path if file.driver == "DIMAP" else None
    if path.name.startswith("IMG_"):
        dimap = next(path.parent.glob("DIM_*.[Xx][Mm][Ll]"), None)
    if dimap and dimap.is_file():
        # The channels are listed in the order in which the file stores them.
        channels = _DIMAP_CHANNEL.findall(dimap.read_text("utf-8", "replace"))
        names = [_DIMAP_BANDS.get(channel) or band_name(channel) for channel in channels]
    return names if len(names) == file.count else []

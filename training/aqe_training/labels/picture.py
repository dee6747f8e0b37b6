"""From labels in an image file's pixels to samples on its scene's grid, without decoding the image."""

import re
from itertools import cycle
from pathlib import Path

import numpy as np
import shapely

from aqe_contract.classes import class_key
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array, facing_first_edge, from_corners
from aqe_engine.imagery.scene import Scene
from aqe_engine.imagery.source import Source
from aqe_engine.imagery.view import View
from aqe_engine.reporting import Reporter
from aqe_training.labels.annotation import Annotation, around
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.labels.windows import cut
from aqe_training.sample import MIN_SIDE_PX, Checked, Sample

_MAX_PIXELS = 5000**2
_WINDOW_PX = 2048  # a larger image is cut into windows
_FRONT_KEYS = {class_key(name) for name in ("plane", "helicopter", "ship", "small-vehicle", "large-vehicle")}
"""The classes whose corners DOTA gives in order from the front left."""
_ROBOFLOW_COPY = re.compile(r"(_[a-z]{3,4})?\.rf\.\w+$", re.IGNORECASE)
_DOTA_CROP = re.compile(r"(?<=^P\d{4})_.*|__[\d.]+__\d+___\d+$")


def place_of(stem: str) -> str:
    """Return the name of the scene that a picture is a crop or an augmented copy of."""
    return _DOTA_CROP.sub("", _ROBOFLOW_COPY.sub("", stem))


def own_grid(image: str | Path, source: Source | None = None) -> Scene:
    """Return the grid that a sample without a view is read on, without the cost of choosing bands and a stretch."""
    source = source or Source(str(image), None)
    gsd_m = max(source.pixel_m()) if source.crs else None
    return Scene(image, View((1,), gsd_m=gsd_m), source)


def samples_of(annotation: Annotation, image: Path, vocabulary: Vocabulary, report: Reporter) -> list[Sample]:
    """Return an image that is fully labelled for the vocabulary's classes."""
    source = Source(str(image), None)
    with own_grid(image, source) as scene:
        if _was_labelled_as_stored(annotation, source):
            stored = _in_file_pixels(annotation, image, (source.file.width, source.file.height))
            outlines = np.stack(~source.transform @ (stored[..., 0], -stored[..., 1]), -1)
        else:
            outlines = _in_file_pixels(annotation, image, source.size)
        if source.crs:
            outlines = scene.from_file_pixels(outlines)
    boxes = from_corners(outlines)
    names = vocabulary.spelt(shape.name for shape in annotation.shapes)
    has_front = np.array([annotation.starts_at_front and class_key(name) in _FRONT_KEYS for name in names], bool)
    if annotation.fronts is not None:
        # Labels that have been added or removed since leave it unknown which flag is whose.
        has_front = np.array(annotation.fronts if len(annotation.fronts) == len(names) else [0] * len(names), bool)
    boxes[has_front] = facing_first_edge(boxes[has_front], outlines[has_front])
    has_area = boxes[:, 2:4].min(1) > MIN_SIDE_PX
    if not has_area.all():
        report.warning(f"{annotation.file}: {(~has_area).sum()} labels of {image.name} have no area and are left out.")
    whole = Sample(
        name=image.stem,
        place=place_of(image.stem),
        path=scene.path,
        view=None,
        window=(0, 0, scene.width, scene.height),
        boxes=boxes,
        names=names,
        difficult=np.array([shape.difficult for shape in annotation.shapes], bool),
        checked=(Checked(shapely.box(0, 0, scene.width, scene.height), frozenset(vocabulary.classes)),),
        gsd_m=scene.view.gsd_m or annotation.gsd_m,
        outlines=outlines,
        has_front=has_front,
    ).subset(has_area)
    return [whole] if scene.width * scene.height <= _MAX_PIXELS else cut(whole, _WINDOW_PX)


def _was_labelled_as_stored(annotation: Annotation, source: Source) -> bool:
    """Most tools turn a picture as its EXIF says. One that did not shows it by the size, or by boxes beyond an edge."""
    stored = (source.file.width, source.file.height)
    if stored == source.size or annotation.is_relative:
        return False
    if annotation.size:
        return annotation.size == stored
    centres = np.array([np.reshape(shape.points, (-1, 2)).mean(0) for shape in annotation.shapes]).reshape(-1, 2)
    return bool((centres > source.size).any() and (centres <= stored).all())


def _in_file_pixels(annotation: Annotation, image: Path, size: tuple[int, int]) -> Array:
    outlines = [shape.points for shape in annotation.shapes]
    if annotation.is_relative:  # which comes first, as the smallest box round a polygon depends on the image's shape
        outlines = [[value * side for value, side in zip(each, cycle(size))] for each in outlines]
    points = np.array([around(each, annotation.file, "a label") for each in outlines], float).reshape(-1, 4, 2)
    if annotation.is_relative:
        return points
    if annotation.size and annotation.size != size:
        raise AqeError(
            f"{annotation.file} labels an image of {annotation.size[0]:g} x {annotation.size[1]:g} pixels, but {image} "
            f"has {size[0]} x {size[1]}. Use the image as it was labelled, neither resized nor turned."
        )
    if len(points) and np.ptp(points, axis=1).max() < 1 and points.max() < 2:
        raise AqeError(f"The labels in {annotation.file} look like shares of the image's sides. Give them in pixels.")
    if len(points) and ((points.min(1) >= size) | (points.max(1) <= 0)).any(1).all():
        raise AqeError(f"Every label in {annotation.file} lies outside {image}. They must be in that image's pixels.")
    return points

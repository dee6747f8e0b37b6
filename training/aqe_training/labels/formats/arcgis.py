"""ArcGIS's training chips: `images`, `labels`, and a model definition that names the classes."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.imagery.files import open_file
from aqe_training.labels.annotation import Annotation, Shape, class_name, read_text
from aqe_training.labels.masks import box_round_runs

DEFINITION = "esri_model_definition.emd"

_MASKS = "RCNN_Masks"
_MODES = ("PASCAL_VOC_rectangles", "KITTI_rectangles", _MASKS)


class _Class(msgspec.Struct, rename="pascal"):
    value: int | str
    name: str


class _Definition(msgspec.Struct, rename="pascal"):
    classes: list[_Class] = []
    meta_data_mode: str = _MODES[0]


class Export:
    def __init__(self, file: Path) -> None:
        try:
            definition = msgspec.json.decode(read_text(file), type=_Definition)
        except (msgspec.DecodeError, RecursionError) as error:
            raise AqeError(f"{file} is not valid: {error}. Export the training data again.") from error
        self._mode = definition.meta_data_mode
        if self._mode not in _MODES:
            raise AqeError(
                f"{file.parent} holds ArcGIS's {self._mode}, which do not tell one object from the next. "
                "Export as RCNN Masks, which keep each object's orientation, or use the polygon layer itself."
            )
        self._labels = file.parent / "labels"
        self._names = {str(each.value): class_name(each.name, file, "a class") for each in definition.classes}

    def is_mask(self, image: Path) -> bool:
        return self._mode == _MASKS and image.parent.parent == self._labels

    def named(self, annotation: Annotation) -> Annotation:
        """Give the labels of this export their classes' names in place of their values."""
        if not annotation.file.is_relative_to(self._labels):
            return annotation
        shapes = [shape._replace(name=self._names.get(shape.name, shape.name)) for shape in annotation.shapes]
        return replace(annotation, shapes=shapes, classes=tuple(self._names.values()))


def read_masks(masks: list[Path]) -> list[Annotation]:
    """Read `labels/<class>/<chip>`, in each of which every object has a value of its own."""
    chips: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for mask in masks:
        chips[mask.parent.parent, mask.stem].append(mask)
    return [
        Annotation(files[0], (stem,), [shape for mask in files for shape in _objects(mask)])
        for (_, stem), files in chips.items()
    ]


def _objects(mask: Path) -> list[Shape]:
    shapes = []
    with closing(open_file(str(mask))) as file:
        for band in file.read(masked=True).filled(0):  # objects that overlap are in different bands
            for value in np.unique(band[band > 0]):
                edges = np.flatnonzero(np.diff((band == value).T.ravel(), prepend=False, append=False))
                shapes.append(Shape(mask.parent.name, box_round_runs(edges[::2], edges[1::2], file.height)))
    return shapes

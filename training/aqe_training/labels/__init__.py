"""Reading labelled imagery in any format, which is recognised from the files. docs/labels.md lists the formats."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_engine.imagery.folders import RASTER_SUFFIXES
from aqe_engine.reporting import Reporter
from aqe_training.labels.folder import files_under, read_folder
from aqe_training.labels.recognition import LABEL_SUFFIXES, is_vector
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.labels.windows import cut
from aqe_training.sample import LabelSet


def read_labels(path: Path, report: Reporter, rasters: Sequence[str] = (), class_field: str | None = None) -> LabelSet:
    """Read a review, a polygon layer beside its raster, a labelled folder, its data.yaml, or one label file.

    `rasters` are tried for a review's raster before the place that it records, and are the rasters of a layer.
    """
    if not path.exists():
        raise AqeError(f"There is no file or folder {path}.")
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolving would follow a link out of the data set)
    if path.is_file() and is_vector(path):
        return _read_vectors([path], path.parent, report, rasters, class_field)
    if path.is_dir() or path.suffix.lower() in (*LABEL_SUFFIXES, ".yaml", ".yml"):
        root = path if path.is_dir() else path.parent
        is_one_file = path.is_file() and path.suffix.lower() in LABEL_SUFFIXES
        if is_one_file and root.name == "annotations":  # COCO keeps its images beside this folder
            root = root.parent
        files = list(files_under(root))
        named = [path] if is_one_file else files
        if found := read_folder(root, files, [each for each in named if each.suffix.lower() in LABEL_SUFFIXES], report):
            return found
        if vectors := [each for each in named if is_vector(each)]:
            return _read_vectors(vectors, root, report, rasters, class_field)
    remedy = "the folder that holds both the images and their labels"
    if path.suffix.lower() in RASTER_SUFFIXES:
        remedy = "this image's review or polygon layer, or its folder"
    raise AqeError(
        f"{path} holds no labels in a known format: a review, a polygon layer, DOTA, YOLO, COCO, PASCAL VOC, "
        f"FAIR1M, HRSC2016, ICDAR2015, X-AnyLabeling, CVAT, Label Studio or ArcGIS chips. Name {remedy}."
    )


def _read_vectors(
    paths: list[Path], root: Path, report: Reporter, named_rasters: Sequence[str], class_field: str | None
) -> LabelSet:
    # These need pyogrio, which the pixel formats do without.
    from aqe_engine.store.class_boxes import read_round_classes
    from aqe_engine.store.reader import is_review
    from aqe_training.labels.layer import Rasters, holds_only_rasters, read_layers
    from aqe_training.labels.review import read_review

    reviews = [path for path in paths if is_review(path)]
    if reviews:  # any other vector file beside them is more likely their export than more labels
        opened = [read_review(path, report, named_rasters) for path in reviews]
        samples = [window for review in opened for scene in review.scenes for window in cut(scene.whole)]
        classes = [name for review in opened for name in review.classes]
    else:
        rasters = Rasters(root, named_rasters)
        layers = [path for path in paths if not holds_only_rasters(path)] or paths
        samples = [window for path in layers for window in read_layers(path, rasters, class_field, report)]
        classes = sorted({name for sample in samples for name in sample.names.tolist()}, key=str.casefold)
    if not samples:
        raise AqeError(
            f"{paths[0]} holds nothing to learn from or score against. Accept, correct, reject or add some boxes, "
            "or mark an area as checked."
        )
    vocabulary = Vocabulary(classes)
    samples = [replace(each, names=vocabulary.spelt(each.names)) for each in samples]
    round_classes = tuple(name for path in reviews for name in read_round_classes(path))
    return LabelSet(samples, [], vocabulary.classes, round_classes)

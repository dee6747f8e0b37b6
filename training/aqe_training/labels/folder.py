"""A folder of images and label files, in whatever arrangement."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import rasterio

from aqe_engine.errors import AqeError
from aqe_engine.imagery.source import RASTER_SUFFIXES
from aqe_engine.reporting import Reporter
from aqe_training.labels.annotation import Annotation
from aqe_training.labels.layout import read_layout
from aqe_training.labels.picture import samples_of
from aqe_training.labels.recognition import LABEL_SUFFIXES, read_annotations
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.sample import LabelSet, Sample

Images = dict[str, list[Path]]  # by stem, in lower case


def read_folder(path: Path, report: Reporter) -> LabelSet:
    """Read a folder, the folder of a data.yaml, or one label file with the images in or under its folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolving would follow a link out of the set)
    root = path if path.is_dir() else path.parent
    files = list(_walk(root, set()))
    images: Images = defaultdict(list)
    for file in files:
        if file.suffix.lower() in RASTER_SUFFIXES:
            images[file.stem.casefold()].append(file)
    layout = read_layout(root, files)
    is_one_file = path.is_file() and path.suffix.lower() in LABEL_SUFFIXES
    label_files = [path] if is_one_file else [file for file in files if file.suffix.lower() in LABEL_SUFFIXES]

    annotations = []
    for done, file in enumerate(label_files, 1):
        annotations += read_annotations(file, layout.names, has_image=file.stem.casefold() in images)
        report.progress("Reading labels", done, 2 * len(label_files))
    if not annotations:
        raise AqeError(
            f"{path} holds no labels in a known format: a review, a polygon layer, DOTA, YOLO-OBB, HRSC2016, "
            "ICDAR2015, DIOR-R, roLabelImg, X-AnyLabeling, CVAT or Label Studio. Name the folder that holds both "
            "the images and their labels."
        )
    pairs = _paired(annotations, images, root)
    splits = {image: layout.split_of(image, annotation.file) for image, annotation in pairs.items()}
    if "train" not in splits.values() and "val" not in splits.values():
        raise AqeError(f"{path} holds only a test split. To use that, name its own folder.")
    if not is_one_file and (bare := [f[0] for f in images.values() if pairs.keys().isdisjoint(f)]):
        report.warning(
            f"{len(bare)} images, such as {bare[0]}, have no labels and are left out. "
            "An empty label file marks an image as holding nothing."
        )

    declared = [*layout.names.values(), *(name for each in annotations for name in each.classes)]
    used = {shape.name for image, each in pairs.items() if splits[image] != "test" for shape in each.shapes}
    vocabulary = Vocabulary([*declared, *sorted(used, key=str.casefold)])
    samples: dict[str, list[Sample]] = {"train": [], "val": []}
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):  # or each image lists its whole folder
        for done, (image, annotation) in enumerate(pairs.items(), 1):
            if splits[image] != "test":
                samples[splits[image]] += samples_of(annotation, image, vocabulary, report)
            report.progress("Reading labels", len(pairs) + done, 2 * len(pairs))
    return LabelSet(samples["train"], samples["val"], vocabulary.classes)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files in and under a folder, less hidden ones. Links are followed, but not in circles."""
    if (real := folder.resolve()) not in seen:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not entry.name.startswith((".", "__MACOSX")):
                yield from _walk(Path(entry), seen | {real}) if entry.is_dir() else [Path(entry)]


def _paired(annotations: list[Annotation], images: Images, root: Path) -> dict[Path, Annotation]:
    pairs: dict[Path, Annotation] = {}
    orphans = []
    for annotation in annotations:
        if not (image := _image_of(annotation, images)):
            orphans.append(annotation)
        elif (first := pairs.setdefault(image, annotation)) is not annotation:
            raise AqeError(f"{image} is labelled twice, in {first.file} and {annotation.file}. Remove one of the two.")
    if orphans:
        others = f", nor are {len(orphans) - 1} other labelled images" if len(orphans) > 1 else ""
        raise AqeError(
            f"{orphans[0].file} labels the image {orphans[0].image}, which is not in or under {root}{others}. "
            "Add the image, remove its labels, or name the folder that holds both."
        )
    return pairs


def _image_of(annotation: Annotation, images: Images) -> Path | None:
    """Among images of the right stem, take the one with the right name in the folders most like the label's."""
    stated = Path(annotation.image.replace("\\", "/"))
    name = stated.name.casefold()
    stem = Path(name).stem if stated.suffix.lower() in RASTER_SUFFIXES and name not in images else name
    candidates = images.get(stem) or images.get(annotation.file.stem.casefold(), [])
    if len(candidates) < 2:
        return next(iter(candidates), None)
    folders = {*annotation.file.parent.parts, *stated.parent.parts}

    def likeness(image: Path) -> tuple[bool, int, bool]:
        shared = sum(part in folders for part in image.parent.parts)
        return image.name.casefold() == name, shared, "image" in "/".join(image.parts[-3:-1]).lower()

    best, second = sorted(candidates, key=likeness, reverse=True)[:2]
    if likeness(best) == likeness(second):
        raise AqeError(f"{annotation.file} could label {best} or {second}. Remove or rename one of the two.")
    return best

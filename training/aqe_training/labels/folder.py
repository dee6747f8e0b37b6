"""A folder of images and label files, in whatever arrangement."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import rasterio

from aqe_engine.errors import AqeError
from aqe_engine.imagery.folders import RASTER_SUFFIXES
from aqe_engine.reporting import Reporter
from aqe_training.labels.annotation import Annotation, is_turned
from aqe_training.labels.formats import arcgis, dota
from aqe_training.labels.layout import read_layout, split_named
from aqe_training.labels.picture import samples_of
from aqe_training.labels.recognition import read_annotations
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.sample import LabelSet, Sample

Images = dict[str, list[Path]]  # by stem, in lower case

_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]*$)")  # which Label Studio gives a file


def read_folder(root: Path, files: list[Path], label_files: list[Path], report: Reporter) -> LabelSet | None:
    """Read `label_files`, with the images and declarations among `files`. Return None if they hold no labels."""
    exports = [arcgis.Export(file) for file in files if file.name.lower() == arcgis.DEFINITION]
    images: Images = defaultdict(list)
    masks: list[Path] = []
    for file in files:
        if file.suffix.lower() in RASTER_SUFFIXES:
            (masks if any(each.is_mask(file) for each in exports) else images[file.stem.casefold()]).append(file)
    layout = read_layout(root, files)
    annotations = arcgis.read_masks(masks)
    for file in label_files:
        if not dota.is_metadata(file):
            annotations += read_annotations(file, layout.names, has_image=file.stem.casefold() in images)
    if not annotations:
        return None
    for export in exports:
        annotations = list(map(export.named, annotations))
    headers = {file.stem: dota.read_header(file) for file in files if dota.is_metadata(file)}
    pairs = _paired(annotations, images, root)
    splits = {image: layout.split_of(image, annotation) for image, annotation in pairs.items()}
    if "train" not in splits.values() and "val" not in splits.values():
        raise AqeError(f"{root} holds only a test split. To use that, name its own folder.")
    if bare := [namesakes[0] for namesakes in images.values() if pairs.keys().isdisjoint(namesakes)]:
        report.warning(
            f"Images without labels are left out: {len(bare)}, such as {bare[0]}. "
            "An empty label file marks an image as holding nothing."
        )

    shapes = [shape for each in pairs.values() for shape in each.shapes]
    if shapes and not any(is_turned(shape.points) for shape in shapes):
        report.warning(
            f"No box in {root} is turned. If they were drawn turned, this format has lost their angles: "
            "export them as YOLO-OBB, or in the tool's own format."
        )

    declared = [*layout.names.values(), *(name for each in annotations for name in each.classes)]
    used = {shape.name for image, each in pairs.items() if splits[image] != "test" for shape in each.shapes}
    vocabulary = Vocabulary([*declared, *sorted(used, key=lambda name: (name.casefold(), name))])
    samples: dict[str, list[Sample]] = {"train": [], "val": []}
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):  # or each image lists its whole folder
        for done, (image, annotation) in enumerate(pairs.items(), 1):
            if splits[image] != "test":
                header = headers.get(image.stem, annotation)
                scaled = replace(annotation, gsd_m=annotation.gsd_m or header.gsd_m, fronts=header.fronts)
                samples[splits[image]] += samples_of(scaled, image, vocabulary, report)
            report.progress("Reading labels", done, len(pairs))
    return LabelSet(samples["train"], samples["val"], vocabulary.classes)


def files_under(folder: Path, seen: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files in and under a folder, less hidden ones. Links are followed, but not in circles."""
    if (real := folder.resolve()) not in seen:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not entry.name.startswith((".", "__MACOSX")):
                yield from files_under(Path(entry), seen | {real}) if entry.is_dir() else [Path(entry)]


def _paired(annotations: list[Annotation], images: Images, root: Path) -> dict[Path, Annotation]:
    pairs: dict[Path, Annotation] = {}
    orphans = []
    for annotation in sorted(annotations, key=lambda each: each.is_upright):
        if not (image := _image_of(annotation, images)):
            orphans.append(annotation)
        elif (first := pairs.setdefault(image, annotation)) is not annotation and (
            first.is_upright == annotation.is_upright
        ):
            raise AqeError(f"{image} is labelled twice, in {first.file} and {annotation.file}. Remove one of the two.")
    if orphans:
        others = f" ({len(orphans)} labelled images are missing in all)" if len(orphans) > 1 else ""
        raise AqeError(
            f"{orphans[0].file} labels the image {orphans[0].image_names[0]}, which is not in or under {root}{others}. "
            "Add the image, remove its labels, or name the folder that holds both."
        )
    return pairs


def _image_of(annotation: Annotation, images: Images) -> Path | None:
    """Among images of the right stem, take the one with the right name in the folders most like the label's."""
    for text in (*annotation.image_names, _UPLOAD_PREFIX.sub("", annotation.image_names[0])):
        stated = Path(text.replace("\\", "/"))
        name = stated.name.casefold()
        stem = stated.stem.casefold() if stated.suffix.lower() in RASTER_SUFFIXES else name
        if candidates := images.get(name) or images.get(stem, []):
            break
    if len(candidates) < 2:
        return next(iter(candidates), None)
    folders = {*annotation.file.parent.parts, *stated.parent.parts}
    split = split_named(annotation.subset)

    def likeness(image: Path) -> tuple[bool, int, bool, bool, bool]:
        parts = image.parent.parts
        return (
            image.name.casefold() == name,
            sum(part in folders for part in parts),
            annotation.subset in parts,
            split is not None and split in map(split_named, parts[-3:]),
            "image" in "/".join(parts[-2:]).lower(),
        )

    best, second = sorted(candidates, key=likeness, reverse=True)[:2]
    if likeness(best) == likeness(second):
        raise AqeError(f"{annotation.file} could label {best} or {second}. Remove or rename one of the two.")
    return best

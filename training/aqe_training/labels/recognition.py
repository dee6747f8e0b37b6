"""Telling a label file's format from what is in it."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError  # nosec B405

import msgspec
from defusedxml import DefusedXmlException, ElementTree

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, is_number, numbered_lines, read_text
from aqe_training.labels.formats import anylabeling, coco, cvat, dota, hrsc, icdar, kitti, label_studio, voc, yolo

LABEL_SUFFIXES = (".txt", ".xml", ".json", ".csv", ".tsv")

_VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".kml")
_XML_READERS = {"hrsc_image": hrsc.read, "annotation": voc.read, "annotations": cvat.read}
_HEAD_BYTES = 4096
_XML_MARK = re.compile(rb"<(hrsc_image|annotations?)[\s>]", re.IGNORECASE)
_JSON_MARK = re.compile(rb'"(shapes|annotations|imagePath|images|categories|licenses|annotation_id|original_width)"')


def is_vector(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in _VECTOR_SUFFIXES or (suffix == ".json" and b'"Feature' in _head(file))


def read_annotations(file: Path, names: dict[int, str], *, has_image: bool) -> list[Annotation]:
    """Return what a file says about each image, or nothing if it is not a label file.

    A file that is named as an image is must be sound. Any other may be a read-me, unless it starts as labels do.
    """
    match file.suffix.lower():
        case ".txt":
            return _read_text(file, names, has_image)
        case ".xml" if has_image or _XML_MARK.search(_head(file)):
            return _read_xml(file)
        case ".json" if (has_image or _JSON_MARK.search(_head(file))) and not is_vector(file):
            with _naming_what_is_invalid(file):
                return _read_json(file)
        case ".csv" | ".tsv" if b"annotation_id" in _head(file).lower():
            with _naming_what_is_invalid(file):
                return label_studio.read_table(file, read_text(file))
    return []


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


def _read_text(file: Path, names: dict[int, str], has_image: bool) -> list[Annotation]:
    if not has_image and icdar.is_icdar(file):
        return [icdar.read(file, numbered_lines(read_text(file)))]
    if not has_image:
        starts = (line.split()[:8] for line in _head(file).decode("utf-8-sig", "replace").splitlines()[:5])
        if not any(len(words) >= 5 and all(map(is_number, words)) for words in starts):
            return []
    lines = numbered_lines(read_text(file))
    if lines and kitti.is_kitti(lines[0][1]):
        return [kitti.read(file, lines)]
    if any(yolo.is_yolo(line) for _, line in lines[:2]):
        return [yolo.read(file, lines, names)]
    return [dota.read(file, lines)]


def _read_xml(file: Path) -> list[Annotation]:
    try:
        root = ElementTree.fromstring(file.read_bytes())
    except (ParseError, DefusedXmlException, LookupError, ValueError) as error:
        raise AqeError(f"{file} is not valid XML: {error}. Save it again from the labelling tool.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return _XML_READERS[root.tag](file, root) if root.tag in _XML_READERS else []


def _read_json(file: Path) -> list[Annotation]:
    document = json.loads(read_text(file))
    records = document if isinstance(document, list) else [document]
    match records:
        case [{"shapes": _}, *_]:
            return anylabeling.read(file, document)
        case [{"images": _, "categories": _, "annotations": _}]:
            return coco.read(file, document)
        case [{"data": _, "annotations": _}, *_]:
            return label_studio.read(file, records)
    is_flat = any(isinstance(record, dict) and label_studio.is_flat(record) for record in records)
    return label_studio.read_flat(file, records) if is_flat else []


@contextmanager
def _naming_what_is_invalid(file: Path) -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise AqeError(f"{file} is nested too deeply to hold labels. Save it again from the labelling tool.") from error
    except (ValueError, csv.Error, msgspec.ValidationError) as error:
        raise AqeError(f"{file} is not valid: {error}. Save it again from the labelling tool.") from error

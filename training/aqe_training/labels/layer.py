"""Any polygon layer, with the rasters that lie under it."""

import atexit
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from aqe_contract.schema import EXAMPLE_STATUSES, STATUSES
from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_on_earth
from aqe_engine.imagery.folders import rasters_in
from aqe_engine.imagery.listing import list_scenes
from aqe_engine.imagery.scene import Scene
from aqe_engine.reporting import Reporter, Silence
from aqe_engine.store.queries import SHORT_NAMES
from aqe_engine.store.reader import query
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named
from aqe_training.labels.annotation import is_set
from aqe_training.labels.features import (
    Features,
    boxes_in,
    on_grid,
    read_features,
    unreadable,
    with_fronts,
)
from aqe_training.labels.folder import files_under
from aqe_training.labels.picture import own_grid
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.labels.windows import blocks_holding, cut
from aqe_training.sample import Checked, Sample

_NAME_FIELDS = ("class", "classname", "label", "category", "labelname", "categoryname")
_NUMBER_FIELDS = ("classid", "classvalue", "classcode", "cls", "labelid", "categoryid", "typeid")


class Rasters:
    """The rasters that the user has named, and those in and under a folder. Each is opened once."""

    def __init__(self, folder: Path, named: Sequence[str]) -> None:
        self.folder = folder
        self._named = named

    def beside(self, layer: Path) -> list[Scene]:
        """Return the rasters named as the layer's file is or, without any, all that have a CRS."""
        return [_grid(path) for path in self._paths if path.stem.casefold() == layer.stem.casefold()] or self._placed

    @cached_property
    def named(self) -> list[Scene]:
        return list(map(_grid, list_scenes(self._named, Silence(), _mosaics()))) if self._named else []

    @cached_property
    def _paths(self) -> list[Path]:
        paths = []
        for folder in sorted({file.parent for file in files_under(self.folder)}):
            with suppress(AqeError):  # it holds no raster
                paths += rasters_in(folder, Silence())
        return paths

    @cached_property
    def _placed(self) -> list[Scene]:
        scenes = []
        for name in list_scenes(self._paths, Silence(), _mosaics()):
            with suppress(RasterError):  # if it was the one meant, its polygons are reported as lying on no raster
                scenes.append(_grid(name))
        return [scene for scene in scenes if scene.crs]


@cache
def _mosaics() -> Path:
    """Return a folder for the VRTs that join tiles. Samples read through them for as long as the process lives."""
    folder = tempfile.mkdtemp(prefix="aqe-mosaics-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def holds_only_rasters(path: Path) -> bool:
    return path.suffix.lower() == ".gpkg" and not query(
        path, "SELECT 1 FROM gpkg_contents WHERE data_type = 'features'"
    )


def read_layers(path: Path, rasters: Rasters, class_field: str | None, report: Reporter) -> list[Sample]:
    """Return windows round a file's polygons. A block of ground that holds one is taken to be fully labelled."""
    features, names = _polygons(path, class_field, report)
    is_label = np.ones(len(names), bool)
    is_complete = True
    if "status" in features.fields and np.isin(features.text("status"), STATUSES).all():
        is_label = np.isin(features.text("status"), EXAMPLE_STATUSES)
        is_complete = False
        report.note(f"{path.name} is a review's export, so only its {is_label.sum()} decided boxes are labels.")
    flags = features.text("difficult") if "difficult" in features.fields else np.full(len(names), "")
    difficult = np.array([is_set(flag) for flag in flags], bool)
    heading_deg = features.numbers(SHORT_NAMES["heading_deg"] if path.suffix.lower() == ".shp" else "heading_deg")
    vocabulary = Vocabulary(np.unique(names).tolist())

    samples = []
    homes = np.full(len(names), "", object)
    named = [scene for scene in rasters.named if _placed(features, is_label, scene)[1].any()]
    for scene in named or rasters.beside(path):
        boxes, is_inside = _placed(features, is_label, scene)
        if rivals := set(homes[is_inside]) - {""}:
            raise AqeError(f"{path.name} lies on both {min(rivals)} and {scene.name}. Name it as its raster is named.")
        if is_inside.any():
            homes[is_inside] = scene.name
            size = (scene.width, scene.height)
            stem = Path(scene.name).stem
            ground = shapely.union_all(blocks_holding(shapely.points(boxes[:, :2]), size))
            checked = (Checked(ground, frozenset(vocabulary.classes)),) if is_complete else ()
            boxes, has_front = with_fronts(scene, boxes, heading_deg[is_inside])
            labels = boxes, vocabulary.spelt(names[is_inside]), difficult[is_inside], checked
            samples += cut(
                Sample(stem, stem, scene.path, None, (0, 0, *size), *labels, scene.view.gsd_m, has_front=has_front)
            )
    if is_label.any() and not samples:
        raise AqeError(
            f"The polygons of {path} lie on no raster in or under {rasters.folder}. "
            "Put their raster there or name it with --raster, and check that both have the right CRS."
        )
    if lost := int((is_label & (homes == "")).sum()):
        report.warning(f"{path.name}: polygons off the imagery or without area are left out: {lost}.")
    return samples


def _grid(path: str | Path) -> Scene:
    with own_grid(path) as scene:
        return scene


def _placed(features: Features, is_label: Array, scene: Scene) -> tuple[Array, Array]:
    """Return the boxes of the labels that are centred in a scene, and which features those are."""
    if features.crs and is_on_earth(features.crs) and scene.crs and not is_on_earth(scene.crs):
        return np.zeros((0, 5)), np.zeros_like(is_label)
    polygons = on_grid(features.geometries, features.crs, scene)
    is_inside = is_label & shapely.intersects(shapely.box(0, 0, scene.width, scene.height), shapely.envelope(polygons))
    boxes, is_centred = boxes_in(scene, polygons[is_inside])
    is_inside[is_inside] = is_centred
    return boxes[is_centred], is_inside


def _polygons(path: Path, class_field: str | None, report: Reporter) -> tuple[Features, Array]:
    """Return a file's one layer of polygons, and each one's class."""
    try:
        with plainly_named(path) as source:
            listed = pyogrio.list_layers(source)
    except GDAL_FAILURES as error:
        raise unreadable(path, error) from error
    layers = [(name, read_features(path, name)) for name, kind in listed if kind]
    layers = [(name, each) for name, each in layers if shapely.area(shapely.convex_hull(each.geometries)).any()]
    layers = [(name, each) for name, each in layers if (shapely.get_dimensions(each.geometries) == 2).all()]
    if len(layers) != 1:
        found = (
            f"several layers of polygons ({', '.join(name for name, _ in layers)})" if layers else "no polygon layer"
        )
        raise AqeError(f"{path} holds {found}. Save the labels, all as polygons, in a file of their own.")
    name, features = layers[0]
    if not (field := _class_field(path, features, class_field)):
        choice = f" To use one of its fields ({', '.join(features.fields)}), give --class-field." * bool(
            features.fields
        )
        report.warning(f"{path.name} has no field such as `class`, so all its polygons are of class {name}.{choice}")
        return features, np.full(len(features.fids), name)
    names = features.text(field)
    if (names == "").any():
        raise AqeError(f"{path}, feature {features.fids[names == ''][0]} has no {field}. Give it one, or remove it.")
    return features, names


def _class_field(path: Path, features: Features, asked: str | None) -> str | None:
    if asked and asked.lower() not in features.fields:
        raise AqeError(f"{path} has no field {asked}. Its fields are: {', '.join(features.fields) or 'none'}.")
    plain = {field.replace("_", "").replace(" ", ""): field for field in features.fields}
    usual = (plain[name] for name in (*_NAME_FIELDS, *_NUMBER_FIELDS) if name in plain)
    return asked.lower() if asked else next(usual, None)

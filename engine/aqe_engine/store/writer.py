"""Writing the review GeoPackage, which is the whole record of a job (docs/formats.md)."""

import os
import sqlite3
import warnings
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import pyogrio
import shapely

from aqe_contract import schema
from aqe_contract.addresses import redacted
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.store.features import box_columns, check_fits, on_map

GEOPACKAGE_OPTIONS = {"VERSION": "1.3"}  # QGIS 3.22 warns about 1.4

_BOXES_A_WRITE = 500_000  # GDAL indexes the first write in bulk, and later ones box by box

_DTYPES = {str: object, float: np.float64, int: np.int32}

Columns = dict[str, Array]


class ReviewWriter:
    """A sink that writes a fresh review in `crs` or the first scene's. Rows wait in memory until there are many.

    `home` is the folder in which the review will lie, from which it records the way to each raster.
    """

    def __init__(
        self, path: Path, model: Model, options: Options, *, crs: str | None = None, home: Path | None = None
    ) -> None:
        self._path = path
        self._model = model
        self._options = options
        self._run = 0
        self._waiting_boxes = 0
        self._last_fid = 0
        self._crs = crs
        self._home = home
        self._waiting: dict[str, list[Columns]] = {}
        self._written: set[str] = set()

    def begin(self, scene: Scene) -> None:
        self._scene = scene
        if not self._run:
            self._crs = self._crs or scene.output_crs
            self._declare_layers()
        check_fits(scene, self._crs)
        self._run += 1

    def add(self, detections: Array, grid: Scene) -> None:
        is_shown = detections["score"] >= self._options.min_score
        for layer, part in ((schema.DETECTIONS, detections[is_shown]), (schema.CANDIDATES, detections[~is_shown])):
            # pyogrio appends by position, so the fields must come in the schema's order.
            columns = dict.fromkeys(schema.BOX_COLUMNS, np.zeros(len(part)))
            self._append(layer, columns | box_columns(part, grid, self._model.card, self._crs))
        self._waiting_boxes += len(detections)
        if self._waiting_boxes >= _BOXES_A_WRITE:
            self._flush()

    def end(self, unsearched: dict[str, shapely.Geometry]) -> None:
        for reason, ground in unsearched.items():
            if polygons := [part for part in shapely.get_parts(ground) if part.area]:
                geometry = on_map(shapely.MultiPolygon(polygons), self._scene, self._crs)
                self._append(schema.UNSEARCHED, _row(geom=geometry.wkb, reason=reason))
        outline = self._scene.outline
        outside = shapely.union_all([unsearched.get(reason) for reason in (schema.OUTSIDE_AREA, schema.NOT_DETECTED)])
        run = _row(
            source=redacted(self._scene.path),
            view=_json(self._scene.view),
            settings=_json(self._options),
            model=self._model.card.name,
            model_hash=self._model.hash,
            card=_json(self._model.card),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            date=self._options.date or self._scene.date,
            relative_source=relative_source(self._scene.path, self._home) if self._home else None,
            outline_wkt=on_map(outline, self._scene, self._crs).wkt,
            area_wkt=on_map(outline - outside, self._scene, self._crs).wkt if outside.area else None,
        )
        self._append(schema.RUNS, run)

    def abandon(self) -> None:
        self._flush()
        with closing(sqlite3.connect(self._path)) as db, db:
            db.execute("DELETE FROM detections WHERE run = ?", (self._run,))
            db.execute("DELETE FROM candidates WHERE run = ?", (self._run,))

    def close(self) -> None:
        self._flush()

    def _declare_layers(self) -> None:
        no_text = np.zeros(0, object)
        boxes: Columns = {"geom": no_text} | {
            field.name: np.zeros(0, _DTYPES[field.type]) for field in schema.BOX_FIELDS
        }
        self._append(schema.DETECTIONS, boxes)
        self._append(schema.CANDIDATES, boxes)
        self._append(schema.ORIGINALS, boxes | {"detection": np.zeros(0, np.int64)})
        self._append(schema.CHECKED_AREAS, {"geom": no_text, "classes": no_text})
        self._append(schema.UNSEARCHED, {"geom": no_text, "reason": no_text})
        self._waiting["aqe_format"] = [{"version": np.array([schema.FORMAT_VERSION], np.int32)}]

    def _append(self, layer: str, columns: Columns) -> None:
        run = np.full(len(next(iter(columns.values()))), self._run, np.int32)
        self._waiting.setdefault(layer, []).append(columns | {"run": run})

    def _numbered(self, layer: str, boxes: int) -> Columns:
        """Give some boxes the next numbers, and return the column that it takes, if any.

        Both layers of boxes share one count, so that a candidate keeps its number when it is accepted.
        """
        last = self._last_fid
        self._last_fid += boxes
        if layer not in self._written:
            return {"fid": last + 1 + np.arange(boxes)}
        # pyogrio takes no numbers when it appends, so SQLite is told where to count from.
        with closing(sqlite3.connect(self._path)) as db, db:
            db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (layer,))
            db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (layer, last))
        return {}

    def _flush(self) -> None:
        for layer, parts in self._waiting.items():
            columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            if layer in (schema.DETECTIONS, schema.CANDIDATES):
                columns |= self._numbered(layer, len(columns["geom"]))
            geometry = columns.pop("geom", None)
            geometry_type = "MultiPolygon" if layer == schema.UNSEARCHED else "Polygon"
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")  # a picture has none, as the run has said
                pyogrio.raw.write(
                    self._path,
                    geometry,
                    list(columns.values()),
                    list(columns),
                    layer=layer,
                    driver="GPKG",
                    geometry_type=None if geometry is None else geometry_type,
                    crs=self._crs,
                    append=layer in self._written,
                    dataset_options=GEOPACKAGE_OPTIONS,
                )
            self._written.add(layer)
        self._waiting = {}
        self._waiting_boxes = 0


def relative_source(source: str, folder: Path) -> str | None:
    """Return None for a raster that is no plain file, or that lies on another drive."""
    if not Path(source).exists() or Path(source).drive != folder.drive:
        return None
    return Path(os.path.relpath(Path(source).parent.resolve(), folder), Path(source).name).as_posix()


def _row(**values: object) -> Columns:
    return {name: np.array([value], object) for name, value in values.items()}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()

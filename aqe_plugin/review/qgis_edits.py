"""Taking up what the analyst does to `detections` with QGIS's own editing tools."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.schema import BOX_COLUMNS, DETECTIONS, REJECTED, STATUSES
from aqe_plugin.errors import Refusal
from aqe_plugin.layer_files import layer_path
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.ground import Box, Front
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.layers import review_layers
from aqe_plugin.review.rasters import RunRasters
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.records import Detection, Edit, Row
from aqe_plugin.review.store.tables import Tables

# QGIS lets a new feature go without a class, and training cannot.
UNNAMED_CLASS = "unclassified"


class EditWatch(QObject):
    """Follows every review of the project, open or not: a correction left `unreviewed` would be lost in a merge."""

    failed = pyqtSignal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.open_review: Review | None = None
        self._watched: dict[str, _LayerEdits] = {}
        QgsProject.instance().layersAdded.connect(self.follow_project)
        QgsProject.instance().layersRemoved.connect(self.follow_project)
        self.follow_project()

    def follow_project(self) -> None:
        layers = {layer.id(): layer for layer in review_layers()}
        for gone in self._watched.keys() - layers.keys():
            self._watched.pop(gone).deleteLater()
        for new in layers.keys() - self._watched.keys():
            self._watched[new] = _LayerEdits(layers[new], self)

    def review_of(self, layer: QgsVectorLayer) -> Review:
        path = layer_path(layer).resolve()
        return self.open_review if self.open_review and self.open_review.path == path else Review(path)

    def close(self) -> None:
        QgsProject.instance().layersAdded.disconnect(self.follow_project)
        QgsProject.instance().layersRemoved.disconnect(self.follow_project)
        for edits in self._watched.values():
            edits.close()


class _LayerEdits(QObject):
    """Once QGIS has saved them, its edits become one more step of the review's history."""

    def __init__(self, layer: QgsVectorLayer, watch: EditWatch) -> None:
        super().__init__(watch)
        self._layer = layer
        self._watch = watch
        self._touched: set[int] = set()
        self._before: dict[int, Row | None] = {}
        self._last_fid: int | None = None
        layer.geometryChanged.connect(self._touch)
        layer.featureDeleted.connect(self._touch)
        layer.attributeValueChanged.connect(self._touch_field)
        layer.beforeCommitChanges.connect(self._remember)
        layer.afterCommitChanges.connect(self._apply_rules)

    def close(self) -> None:
        self._layer.beforeCommitChanges.disconnect(self._remember)

    def _touch(self, fid: int, _: QgsGeometry | None = None) -> None:
        self._touched.add(fid)

    def _touch_field(self, fid: int, index: int) -> None:
        if self._layer.fields().at(index).name() in BOX_COLUMNS:
            self._touched.add(fid)

    def _remember(self) -> None:
        try:
            review = self._watch.review_of(self._layer)
            review.about_to_write.emit()
            with review.read() as tables:
                self._before = {fid: tables.row(DETECTIONS, fid) for fid in self._touched}
                self._last_fid = queries.last_fid(tables)
        except Refusal as error:
            self._watch.failed.emit(str(error))

    def _apply_rules(self) -> None:
        before = self._before
        last_fid = self._last_fid
        self._touched = set()
        self._before = {}
        self._last_fid = None
        if last_fid is None:
            return
        try:
            review = self._watch.review_of(self._layer)
            with review.change("QGIS edits") as tables:
                added = queries.added_after(tables, last_fid)
                saved = [Edit(DETECTIONS, row, tables.row(DETECTIONS, fid)) for fid, row in before.items() if row]
                saved += [Edit(DETECTIONS, None, row) for row in added]
                # Put back what was there, and make the same changes by the review's rules.
                for edit in saved:
                    tables.replay(edit.reversed())
                tables.edits.clear()
                decisions.introduce(tables, {_class_of(edit) for edit in saved if edit.after})
                for edit in saved:
                    _decide(tables, review, edit)
        except Refusal as error:
            self._watch.failed.emit(f"Your edits are saved, but their measures and status are not up to date: {error}")
        self._layer.reload()
        self._layer.triggerRepaint()


def _class_of(edit: Edit) -> str:
    typed = (edit.row["class"] or "").strip()
    if edit.before is None:
        return typed or UNNAMED_CLASS
    return typed or edit.before["class"] or ""


def _decide(tables: Tables, review: Review, edit: Edit) -> None:
    """Make one of QGIS's edits by the review's rules. Only setting its `status` brings a rejected box back."""
    new = Detection(DETECTIONS, edit.after or {"geom": None})
    has_shape = new.geometry.area() > 0
    if edit.before is None:
        if has_shape:
            _add(tables, review, new, _class_of(edit))
        return
    old = Detection(DETECTIONS, edit.before)
    if not has_shape:
        decisions.reject(tables, old)
        return
    detection = old
    if not new.geometry.equals(old.geometry):
        detection = decisions.reshape(tables, review, detection, _reshaped(review, old, new))
    if (heading_deg := new.row.get("heading_deg")) != old.row.get("heading_deg"):
        box = review.box(detection)
        box = box.lengthwise() if heading_deg is None else box.facing(heading_deg, Front.AHEAD)
        detection = decisions.face(tables, review, detection, box)
    detection = decisions.reclassify(tables, review, detection, _class_of(edit))
    # Measures follow from the corners, whatever was typed into them; the other fields are the analyst's.
    typed = {field: value for field, value in new.row.items() if field not in BOX_COLUMNS}
    if new.status != old.status and new.status in STATUSES:
        typed |= {"status": new.status, "auto_decision": None}
    elif old.status == REJECTED:
        typed["status"] = REJECTED
    tables.update(DETECTIONS, detection.row, typed)


def _reshaped(review: Review, old: Detection, new: Detection) -> Box:
    """The front turns with the shape. How far that is shows only while it has the same corners."""
    ground = review.ground
    before = review.box(old)
    box = ground.box(new.geometry)
    if before.front is Front.UNKNOWN:
        return box
    shapes = (old.geometry, new.geometry)
    old_deg, new_deg = map(ground.first_side_deg, shapes)
    is_same_ring = len({shape.constGet().nCoordinates() for shape in shapes}) == 1
    turn_deg = new_deg - old_deg if is_same_ring else 0
    return box.facing(before.azimuth_deg + turn_deg, before.front)


def _add(tables: Tables, review: Review, new: Detection, class_name: str) -> None:
    box = review.ground.box(new.geometry)
    if (heading_deg := new.row.get("heading_deg")) is not None:
        box = box.facing(heading_deg, Front.AHEAD)
    values = new.row | decisions.drawn(review, box, class_name, RunRasters(review).run_at(box.centre))
    if new.status == REJECTED:  # a copy of a rejected box, or a part that was split off one
        values["status"] = REJECTED
    tables.insert_box(DETECTIONS, values, new.fid)

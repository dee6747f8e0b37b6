"""A review's layers in the QGIS project."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from qgis.core import QgsLayerTreeGroup, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QObject

from aqe_plugin.aqe_contract.schema import CANDIDATES, CHECKED_AREAS, DETECTIONS, REJECTED, UNSEARCHED
from aqe_plugin.errors import Refusal
from aqe_plugin.layer_files import layer_path
from aqe_plugin.review import style
from aqe_plugin.review.core.dates import date_of
from aqe_plugin.review.core.listing import Filter
from aqe_plugin.review.core.review import Review, open_layer, read_runs
from aqe_plugin.review.store.records import Edit

# Properties of a review's detections, saved with the project.
_FILTER = "aqe_detector/filter"
_IS_OPEN = "aqe_detector/open"
_NAMED_FOR = "aqe_detector/date"
_MADE_WAY = "aqe_detector/made_way"
_LAYERS = {
    DETECTIONS: ("Detections", style.style_detections),
    CANDIDATES: ("Candidates", style.style_candidates),
    CHECKED_AREAS: ("Checked areas", style.style_checked_areas),
    UNSEARCHED: ("Not searched", style.style_unsearched),
}


def review_layers() -> list[QgsVectorLayer]:
    """Return the detections of every review that has been opened in this project."""
    return [layer for layer in QgsProject.instance().mapLayers().values() if layer.customProperty(_FILTER)]


def project_reviews() -> list[Path]:
    return sorted({layer_path(layer).resolve() for layer in review_layers()})


def review_title(path: Path) -> str:
    """Return a review's name, with its date if it has one."""
    try:
        return _dated(path.stem, date_of(read_runs(path)))
    except Refusal:
        return path.stem


def _dated(name: str, date: str | None) -> str:
    return f"{name} {date}" if date and date not in name else name


def make_way(reviews: Collection[Path]) -> None:
    """Hide the boxes of these reviews under a result that repeats them, until each is worked on again."""
    for layer in review_layers():
        node = QgsProject.instance().layerTreeRoot().findLayer(layer)
        if node and node.itemVisibilityChecked() and layer_path(layer).resolve() in reviews:
            layer.setCustomProperty(_MADE_WAY, 1)
            node.setItemVisibilityChecked(False)
            node.setExpanded(False)


def review_to_resume() -> Path | None:
    return next((layer_path(layer) for layer in review_layers() if layer.customProperty(_IS_OPEN)), None)


class Layers(QObject):
    """Adds the layers that the project lacks, and keeps them all showing what is on disk."""

    def __init__(self, review: Review) -> None:
        super().__init__()
        self._review = review
        self.is_reloading = False
        self.detections = self._ensure(DETECTIONS)
        self.detections.setDisplayExpression('"class"')
        saved = self.detections.customProperty(_FILTER)
        self.saved_filter = Filter.from_json(saved) if saved else Filter()
        if not self.detections.customProperty(_IS_OPEN):
            self.come_back()
        for layer in review_layers():
            layer.removeCustomProperty(_IS_OPEN)
        self.detections.setCustomProperty(_IS_OPEN, 1)
        self.remember(self.saved_filter)
        self.show_candidates(False)
        self._ensure(CHECKED_AREAS)
        self._add_unsearched()
        self._name_by_date()
        review.changed.connect(self._follow)
        review.reloaded.connect(self._reload_all)

    def remember(self, wanted: Filter) -> None:
        self.detections.setCustomProperty(_FILTER, wanted.to_json())

    def come_back(self) -> None:
        """Show the boxes again if they made way for a result."""
        node = QgsProject.instance().layerTreeRoot().findLayer(self.detections)
        if node and self.detections.customProperty(_MADE_WAY):
            self.detections.removeCustomProperty(_MADE_WAY)
            node.setItemVisibilityChecked(True)
            node.setExpanded(True)

    def restyle(self, map_style: style.MapStyle) -> None:
        """A presentation also hides the layers that only help to review."""
        was_presentation = style.MapStyle.of(self.detections).is_presentation
        style.style_detections(self.detections, map_style)
        self.come_back()
        if map_style.is_presentation != was_presentation:
            self.show_candidates(False)
            if node := QgsProject.instance().layerTreeRoot().findLayer(self._ensure(CHECKED_AREAS)):
                node.setItemVisibilityChecked(was_presentation)

    def have_unsaved_boxes(self) -> bool:
        return any(layer.isModified() for layer in self._find(DETECTIONS))

    def show_candidates(self, shown: bool) -> None:
        if node := QgsProject.instance().layerTreeRoot().findLayer(self._ensure(CANDIDATES)):
            node.setItemVisibilityChecked(shown)

    def shows_candidates(self) -> bool:
        root = QgsProject.instance().layerTreeRoot()
        return any((node := root.findLayer(layer)) and node.isVisible() for layer in self._find(CANDIDATES))

    def boxes(self) -> list[QgsVectorLayer]:
        return [*self._find(DETECTIONS), *self._find(CANDIDATES)]

    def reload_boxes(self) -> None:
        """Reloading clears a layer's selection, so one that the analyst is using waits for the next decision."""
        for layer in self.boxes():
            if not layer.isEditable() and not layer.selectedFeatureCount():
                layer.reload()

    def _find(self, table: str) -> list[QgsVectorLayer]:
        # QGIS leaves the name out of the source for a file's first layer.
        return [
            layer
            for layer in QgsProject.instance().mapLayers().values()
            if isinstance(layer, QgsVectorLayer)
            and (layer.source().partition("|layername=")[2].partition("|")[0] or DETECTIONS) == table
            and layer_path(layer).resolve() == self._review.path
        ]

    def _ensure(self, table: str) -> QgsVectorLayer:
        name, give_style = _LAYERS[table]
        for layer in self._find(table):
            if not layer.isValid():
                # The file was away when the project was read, and is back.
                layer.setDataSource(layer.source(), layer.name(), "ogr")
            return layer
        layer = open_layer(self._review.path, table, name)
        layer.setCrs(self._review.ground.crs)
        give_style(layer)
        # Edits by hand to these would not be taken up.
        layer.setReadOnly(table in (CANDIDATES, UNSEARCHED))
        QgsProject.instance().addMapLayer(layer, False)
        self._group(table).addLayer(layer)
        return layer

    def _group(self, table: str) -> QgsLayerTreeGroup:
        root = QgsProject.instance().layerTreeRoot()
        if table == DETECTIONS:
            # Each review takes a dozen rows of the Layers panel, and would push the rasters out of sight.
            for node in root.findLayers():
                if node.layer() and node.layer().customProperty(_IS_OPEN):
                    node.parent().setExpanded(False)
            return root.insertGroup(0, self._review.path.stem)
        node = root.findLayer(self.detections)
        return node.parent() if node else root

    def _name_by_date(self) -> None:
        """Names that the analyst has changed stay as they are."""
        old = self.detections.customProperty(_NAMED_FOR)
        new = date_of(self._review.runs)
        self.detections.setCustomProperty(_NAMED_FOR, new or "")
        node = QgsProject.instance().layerTreeRoot().findLayer(self.detections)
        for item, name in ((self.detections, _LAYERS[DETECTIONS][0]), (node and node.parent(), self._review.path.stem)):
            if item is not None and item.name() == _dated(name, old):
                item.setName(_dated(name, new))

    def _add_unsearched(self) -> None:
        with self._review.read() as tables:
            if any(tables.rows(UNSEARCHED)):
                self._ensure(UNSEARCHED)

    def _follow(self, edits: list[Edit]) -> None:
        self.come_back()
        for table in {edit.table for edit in edits}:
            self._reload(table)
        boxes = (edit.after for edit in edits if edit.table == DETECTIONS and edit.after)
        if style.lacks_classes(self.detections, {box["class"] for box in boxes if box["status"] != REJECTED}):
            style.style_detections(self.detections)

    def _reload_all(self) -> None:
        self._name_by_date()
        if style.MapStyle.of(self.detections).colouring == style.CLASS:
            style.style_detections(self.detections)
        self._add_unsearched()
        for table in _LAYERS:
            self._reload(table)

    def _reload(self, table: str) -> None:
        self.is_reloading = True
        for layer in self._find(table):
            layer.reload()
            layer.updateExtents()
            layer.triggerRepaint()
        self.is_reloading = False

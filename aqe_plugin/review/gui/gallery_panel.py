"""The Gallery tab: a page of upright chips, among which a wrong angle stands out."""

from __future__ import annotations

from functools import partial

from qgis.PyQt.QtCore import QEvent, QObject, QSignalBlocker, QSize, Qt
from qgis.PyQt.QtGui import QHideEvent, QShowEvent
from qgis.PyQt.QtWidgets import QAbstractItemView, QFrame, QHBoxLayout, QListView, QListWidget, QSizePolicy, QToolButton

from aqe_plugin.review.core.gallery import Gallery
from aqe_plugin.review.core.selection import boxes_of
from aqe_plugin.review.gui.chips import ChipDelegate, Chips
from aqe_plugin.review.gui.map_view import MapView
from aqe_plugin.review.gui.panel import Panel
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, Edit

SMALLEST_CHIP_PX = 72
MOST_CHIPS = 120


class GalleryPanel(Panel):
    legend = (("Space", "accept the rest"), ("PgUp PgDn", "page"))

    def __init__(self, session: Session, view: MapView) -> None:
        super().__init__(session)
        self._view = view
        self.gallery = Gallery(session.queue, self)
        self.chips = Chips(session, self)
        self.grid = QListWidget(viewMode=QListView.ViewMode.IconMode, movement=QListView.Movement.Static)
        self.grid.setFrameShape(QFrame.Shape.NoFrame)
        self.grid.setResizeMode(QListView.ResizeMode.Adjust)
        self.grid.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        self.grid.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.grid.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.grid.setMinimumHeight(SMALLEST_CHIP_PX + 20)
        self.grid.setItemDelegate(ChipDelegate(self.grid, session, self.chips, self.gallery))
        self.grid.viewport().installEventFilter(self)
        self.setFocusProxy(self.grid)

        self.back = QToolButton(arrowType=Qt.ArrowType.LeftArrow)
        self.forward = QToolButton(arrowType=Qt.ArrowType.RightArrow)
        self.accept_page = QToolButton(text="Accept page")
        self.reject_page = QToolButton(text="Reject page")
        row = QHBoxLayout()
        for key, button, tip, action in (
            ("PgUp", self.back, "Previous page", partial(self.gallery.turn, -1)),
            ("Space", self.accept_page, "Accept this page's unreviewed boxes", partial(self.gallery.decide_rest, True)),
            (
                "Shift+Space",
                self.reject_page,
                "Reject this page's unreviewed boxes",
                partial(self.gallery.decide_rest, False),
            ),
            ("PgDown", self.forward, "Next page", partial(self.gallery.turn, 1)),
        ):
            button.setToolTip(f"{tip} ({key})")
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            button.clicked.connect(lambda _, action=action: session.attempt(action))
            # Through the button, so that a key does nothing while the button is disabled.
            self.bindings[key] = button.click
            row.addWidget(button)
        for button in (self.accept_page, self.reject_page):
            button.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.bindings["Ctrl+A"] = self.grid.selectAll
        self.column.addWidget(self.grid, 1)
        self.column.addLayout(row)

        self.grid.itemSelectionChanged.connect(self._select)
        self.gallery.turned.connect(self._show_page)
        self.gallery.changed.connect(self._request_chips)
        self.chips.ready.connect(self._show_chips)
        session.queue.listed.connect(self._open)
        session.queue.counted.connect(self._show_chips)
        session.selection.changed.connect(self._show_selection)

    def accept(self) -> None:
        self.gallery.accept()

    def move_on(self, decided: Detection | None) -> None:
        self.gallery.move_on(decided)
        self._look()

    def return_to(self, edits: list[Edit]) -> None:
        self.gallery.return_to(boxes_of(edits))
        self._look()

    def showEvent(self, _: QShowEvent) -> None:
        self._open()

    def hideEvent(self, _: QHideEvent) -> None:
        self.chips.close()
        self.session.queue.page_end = 0

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and self.isVisible() and (size := self._fit()) != self.gallery.size:
            self.gallery.size = size
            self.session.attempt(self.gallery.go, self.gallery.start)
        return False

    def _fit(self) -> int:
        """Size the chips to fill the width, and return how many can be seen whole."""
        space = self.grid.viewport().size() - QSize(2, 0)
        columns = max(1, space.width() // SMALLEST_CHIP_PX)
        rows = max(1, space.height() // SMALLEST_CHIP_PX)
        side = min(space.width() // columns, space.height() // rows)
        self.grid.setGridSize(QSize(side, side))
        return min(space.width() // side * rows, MOST_CHIPS)

    def _open(self) -> None:
        if self.isVisible():
            self.session.attempt(self.gallery.open, self._fit())

    def _show_page(self) -> None:
        with QSignalBlocker(self.grid):
            self.grid.clear()
            self.grid.addItems([detection.class_name for detection in self.gallery.page])
        self.back.setEnabled(self.gallery.start > 0)
        if self.gallery.page:
            self.session.attempt(self.session.rasters.require, self.session.review.run_of(self.gallery.page[0].row))
        self._request_chips()

    def _request_chips(self) -> None:
        self.forward.setEnabled(bool(self.gallery.next_page))
        if self.isVisible():
            self.chips.want(self.gallery.page + self.gallery.next_page)
            self._show_chips()

    def _show_chips(self) -> None:
        images = [self.chips.image(detection) for detection in self.gallery.page]
        seen = bool(images) and all(image is not None and not image.isNull() for image in images)
        seen &= not self.session.queue.loading
        self.accept_page.setEnabled(seen)
        self.reject_page.setEnabled(seen)
        self.grid.viewport().update()

    def _select(self) -> None:
        rows = sorted(index.row() for index in self.grid.selectedIndexes())
        self.session.selection.select([self.gallery.page[row] for row in rows])
        self._look()

    def _look(self) -> None:
        if detection := self.session.selection.single:
            self._view.look_at(detection)

    def _show_selection(self) -> None:
        fids = {detection.fid for detection in self.session.selection.detections}
        rows = {row for row, detection in enumerate(self.gallery.page[: self.grid.count()]) if detection.fid in fids}
        if rows != {index.row() for index in self.grid.selectedIndexes()}:
            with QSignalBlocker(self.grid):
                self.grid.setCurrentRow(min(rows, default=self.grid.currentRow()))
                for row in range(self.grid.count()):
                    self.grid.item(row).setSelected(row in rows)

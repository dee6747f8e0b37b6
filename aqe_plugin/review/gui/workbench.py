"""The widgets of one open review, laid out and wired to its session."""

from __future__ import annotations

from functools import partial

from qgis.core import QgsGeometry
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QSize, Qt
from qgis.PyQt.QtGui import QShowEvent
from qgis.PyQt.QtWidgets import (
    QAction,
    QHBoxLayout,
    QLabel,
    QMenu,
    QSizePolicy,
    QTabWidget,
    QToolBar,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from aqe_plugin.aqe_contract.schema import UNREVIEWED
from aqe_plugin.review.core.listing import SUGGESTED
from aqe_plugin.review.gui.chips import Chips
from aqe_plugin.review.gui.commands import DRAWING_LEGEND, LEGEND, Commands
from aqe_plugin.review.gui.filter_bar import FilterBar
from aqe_plugin.review.gui.finish_dialog import FinishDialog
from aqe_plugin.review.gui.gallery_panel import GalleryPanel
from aqe_plugin.review.gui.keys import Bindings, Keys
from aqe_plugin.review.gui.map_view import MapView
from aqe_plugin.review.gui.progress import FIND, SEARCH_ALL, SORT, STOP, Progress
from aqe_plugin.review.gui.qgis_selection import QgisSelection
from aqe_plugin.review.gui.queue_panel import QueuePanel
from aqe_plugin.review.gui.sweep_panel import SweepPanel
from aqe_plugin.review.session import Session


class Workbench(QWidget):
    def __init__(
        self, session: Session, iface: QgisInterface, reviews: QMenu, export: QAction, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self.session = session
        self.queue = session.queue
        self._iface = iface
        self._canvas = iface.mapCanvas()
        self.view = MapView(session, self._canvas, self)
        self.filters = FilterBar(session, iface)
        self.queue_panel = QueuePanel(session)
        self.gallery_panel = GalleryPanel(session, self.view)
        self.sweep_panel = SweepPanel(session, iface, self.view)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for panel, title in ((self.queue_panel, "Queue"), (self.gallery_panel, "Gallery"), (self.sweep_panel, "Sweep")):
            self.tabs.addTab(panel, title)
        self.commands = Commands(session, self._canvas, self.view, self.tabs.currentWidget, self)
        self.progress = Progress()
        self.qgis_selection = QgisSelection(session, self)
        self.legend = QLabel(wordWrap=True, textFormat=Qt.TextFormat.RichText)

        top = QHBoxLayout()
        top.addWidget(self._toolbar())
        top.addWidget(self._reviews_button(reviews), 1)
        self.tabs.setCornerWidget(self._export_button(export))
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 0, 4, 2)
        column.setSpacing(4)
        column.addLayout(top)
        column.addWidget(self.tabs, 1)
        column.addWidget(self.progress)
        column.addLayout(self._decision_buttons())
        column.addWidget(self.legend)

        self.keys = Keys(self._bindings, session.attempt, self)
        for widget in (parent, self.queue_panel.table, self.gallery_panel.grid):
            widget.installEventFilter(self.keys)
        self.commands.tool.activated.connect(partial(self._canvas.installEventFilter, self.keys))
        self.commands.tool.deactivated.connect(partial(self._canvas.removeEventFilter, self.keys))
        self.commands.tool.drawing_changed.connect(self._show_legend)
        self.tabs.currentChanged.connect(self._change_tab)
        session.gallery_wanted.connect(self._show_gallery)
        session.queue.moved.connect(self._look_at_box)
        session.sweep.moved.connect(self._look_at_cell)
        session.selection.changed.connect(self._take_map)
        session.queue.counted.connect(self._show_progress)
        session.sweep.counted.connect(self._show_sweep_progress)
        session.describer.changed.connect(self._show_progress)
        session.finder.changed.connect(self._show_progress)
        self.filters.chosen.connect(self.setFocus)
        self.qgis_selection.taken.connect(self._take_keys)
        self.progress.finish.clicked.connect(lambda: session.attempt(self._finish))
        self.progress.note.linkActivated.connect(self._follow_link)
        self._change_tab()

    def showEvent(self, _: QShowEvent) -> None:
        self.session.begin_learning()

    def begin(self) -> None:
        """Bring up the queue's first box, unless the analyst is already at work."""
        if self.tabs.currentWidget() is self.sweep_panel and self.session.sweep.cell is None:
            self.tabs.setCurrentWidget(self.queue_panel)
        if self.tabs.currentWidget() is self.queue_panel and not self.session.selection.detections:
            self.session.attempt(self.queue.resume)

    def sweep_for(self, class_name: str) -> None:
        self.tabs.setCurrentWidget(self.sweep_panel)
        self.session.attempt(self.sweep_panel.sweep_for, class_name)

    def audit(self, area: QgsGeometry | None, classes: frozenset[str]) -> None:
        self.tabs.setCurrentWidget(self.sweep_panel)
        self.session.attempt(self.session.audit, area, classes)

    def unload(self) -> None:
        """Take everything of this review's off the map."""
        for chips in self.findChildren(Chips):
            chips.close()
        if self.commands.tool.isActive():
            self._canvas.unsetMapTool(self.commands.tool)
            self._iface.actionPan().trigger()
        self.commands.tool.deleteLater()
        self.view.close()
        self.qgis_selection.close()
        self.parent().removeEventFilter(self.keys)
        self.hide()
        self.deleteLater()

    def _reviews_button(self, reviews: QMenu) -> QToolButton:
        button = QToolButton(text=self.session.review.path.stem.replace("&", "&&"), focusPolicy=Qt.FocusPolicy.NoFocus)
        # It takes what room is left, and Qt shortens the name to suit.
        button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        button.setToolTip("Go to another review, or merge a run into this one")
        button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        button.setMenu(reviews)
        return button

    def _export_button(self, export: QAction) -> QToolButton:
        button = QToolButton(focusPolicy=Qt.FocusPolicy.NoFocus, toolButtonStyle=Qt.ToolButtonStyle.ToolButtonTextOnly)
        button.setDefaultAction(export)
        return button

    def _toolbar(self) -> QToolBar:
        commands = self.commands
        bar = QToolBar(iconSize=QSize(18, 18))
        bar.addActions(
            [commands.edit, commands.draw, commands.round, commands.find_more, commands.similar, commands.model_view]
        )
        bar.addSeparator()
        bar.addActions([commands.undo, commands.redo])
        return bar

    def _decision_buttons(self) -> QHBoxLayout:
        commands = self.commands
        row = QHBoxLayout()
        row.setSpacing(2)
        turns = commands.turns
        for action in (commands.accept, commands.reject, *turns, commands.choose_class):
            button = QToolButton(focusPolicy=Qt.FocusPolicy.NoFocus, iconSize=QSize(14, 14))
            button.setDefaultAction(action)
            has_icon = not action.icon().isNull()
            styles = Qt.ToolButtonStyle
            button.setToolButtonStyle(styles.ToolButtonTextBesideIcon if has_icon else styles.ToolButtonTextOnly)
            button.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Minimum)
            if action in turns:
                button.setFixedWidth(self.fontMetrics().horizontalAdvance(action.text()) + 10)
            row.addWidget(button)
        button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
        return row

    def _bindings(self) -> Bindings:
        tabs = {str(index + 1): partial(self.tabs.setCurrentIndex, index) for index in range(self.tabs.count())}
        return {**self.commands.bindings, **tabs, **self.tabs.currentWidget().bindings}

    def _change_tab(self) -> None:
        panel = self.tabs.currentWidget()
        if panel is not self.sweep_panel:
            panel.column.insertWidget(0, self.filters)
        self._show_legend()
        self.setFocusProxy(panel)
        panel.setFocus()
        # A key must not decide on a box that the last tab was showing.
        self.session.selection.clear()
        self._show_progress()
        if panel is self.sweep_panel:
            self._look_at_cell()

    def _show_legend(self) -> None:
        legend = DRAWING_LEGEND if self.commands.tool.drawing else (*self.tabs.currentWidget().legend, *LEGEND)
        entries = [f"<b>{keys}</b> {meaning}".replace(" ", "&nbsp;") for keys, meaning in legend]
        self.legend.setText(f"<small>{'&nbsp;&nbsp; '.join(entries)}</small>")

    def _take_map(self) -> None:
        # While the analyst is editing or selecting with QGIS's own tools, the map stays theirs.
        is_theirs = self.session.layers.detections.isEditable() or self.qgis_selection.is_in_hand
        if self.session.selection.detections and not is_theirs:
            self.commands.take_map()

    def _take_keys(self) -> None:
        if self._canvas.hasFocus():
            self.setFocus()

    def _show_gallery(self) -> None:
        self.tabs.setCurrentWidget(self.gallery_panel)

    def _follow_link(self, link: str) -> None:
        finder = self.session.finder
        actions = {
            SORT: self._sort_by_suggestion,
            FIND: self.commands.find_more.trigger,
            STOP: finder.stop,
            SEARCH_ALL: partial(self.session.find_more, finder.class_name, nearby=False),
        }
        self.session.attempt(actions[link])

    def _sort_by_suggestion(self) -> None:
        self.queue.refilter(order=SUGGESTED, status=UNREVIEWED)
        self._show_gallery()

    def _finish(self) -> None:
        dialog = FinishDialog(self.session, self.session.prepare_finishing(), self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.open()

    def _look_at_box(self) -> None:
        if detection := self.session.selection.single:
            self.view.look_at(detection)
            if not self._canvas.hasFocus():
                self.setFocus()

    def _look_at_cell(self) -> None:
        self.tabs.setTabText(self.tabs.indexOf(self.sweep_panel), "Audit" if self.session.sweep.audit else "Sweep")
        if self.session.sweep.cell:
            self.commands.take_map()
            self.view.look_at_cell()

    def _show_sweep_progress(self) -> None:
        if self.tabs.currentWidget() is self.sweep_panel:
            self.progress.show_sweep(self.session.sweep)

    def _show_progress(self) -> None:
        self._show_sweep_progress()
        if self.tabs.currentWidget() is not self.sweep_panel:
            self.progress.show_queue(self.queue, self.session.describer, self.session.finder)

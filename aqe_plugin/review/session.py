"""One open review, with everything that works on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.core.sweep import Sweep
from aqe_plugin.review.imagery import Imagery
from aqe_plugin.review.layers import Layers


class Session(QObject):
    failed = pyqtSignal(str)

    def __init__(self, review: Review) -> None:
        super().__init__()
        self.review = review
        self.imagery = Imagery(review)
        self.layers = Layers(review)
        self.selection = Selection(review)
        self.queue = Queue(self.selection, self.layers.saved_filter)
        self.sweep = Sweep(self.selection)
        review.has_unsaved_edits = self.layers.have_unsaved_boxes
        self.queue.listed.connect(lambda: self.layers.remember(self.queue.filter))
        self.sweep.moved.connect(lambda: self.layers.show_candidates(self.sweep.cell is not None))
        for part in (self.queue, self.sweep):
            part.failed.connect(self.failed)
        for child in (review, self.layers, self.selection, self.queue, self.sweep):
            child.setParent(self)

    def classes(self) -> list[str]:
        return sorted(self.review.model_classes | self.queue.classes, key=str.casefold)

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> bool:
        """Do something that the analyst asked for, and say why if it cannot be done."""
        try:
            action(*arguments)
        except Refusal as error:
            self.queue.retry_listing()
            self.failed.emit(str(error))
            return False
        return True

    def close(self) -> None:
        self.queue.close()
        self.sweep.close()
        self.deleteLater()

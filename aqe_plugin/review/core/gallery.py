"""The queue a page at a time."""

from __future__ import annotations

from contextlib import suppress

from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.schema import UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.selection import boxes_of
from aqe_plugin.review.store.records import Detection, Edit


class Gallery(QObject):
    """A page is what fits on the screen, so that deciding on a page decides only on what was seen."""

    turned = pyqtSignal()
    changed = pyqtSignal()

    def __init__(self, queue: Queue, parent: QObject) -> None:
        super().__init__(parent)
        self._queue = queue
        self._selection = queue.selection
        self.start = 0
        self.size = 1
        self._end = 0  # a page stays short when more boxes come after it
        self.page: list[Detection] = []
        self.next_page: list[Detection] = []
        queue.review.changed.connect(self._follow)
        queue.reordered.connect(self._look_ahead)

    def open(self, size: int) -> None:
        """Begin where the queue stands."""
        self.size = size
        self.go(self._queue.next_undecided(self._queue.position or 0) or 0)

    def go(self, start: int) -> None:
        fids = self._queue.fids
        end = min(start + self.size, len(fids))
        self._end = end
        self.page = self._queue.review.detections(fids[start:end])
        self.next_page = self._queue.review.detections(fids[end : end + self.size])
        self.start = start
        self._queue.page_end = end
        self._selection.clear()
        self.turned.emit()

    def turn(self, pages: int) -> None:
        start = self._end + (pages - 1) * self.size if pages > 0 else max(self.start + pages * self.size, 0)
        if start < len(self._queue.fids):
            self.go(start)

    def undecided(self) -> list[Detection]:
        return [detection for detection in self.page if detection.status == UNREVIEWED]

    def suggestion_at(self, place: int) -> str | None:
        return self._queue.suggestion_at(self.start + place)

    def accept(self) -> None:
        self._queue.accept(range(self.start, self.start + self.size))

    def decide_rest(self, keep: bool) -> None:
        """Accept or reject the page's unreviewed boxes, and go to the next that has any."""
        self._selection.select(self.undecided())
        if keep:
            self.accept()
        else:
            self._selection.reject()
        following = self._queue.next_undecided(min(self._end, len(self._queue.fids)))
        self.go(self.start if following is None else following)

    def move_on(self, decided: Detection | None) -> None:
        """Select the next unreviewed box of the page."""
        fids = [detection.fid for detection in self.page]
        after = fids.index(decided.fid) + 1 if decided and decided.fid in fids else 0
        self._selection.select([box for box in self.page[after:] if box.status == UNREVIEWED][:1])

    def return_to(self, boxes: list[Detection]) -> None:
        fids = {box.fid for box in boxes}
        if fids and fids.isdisjoint(detection.fid for detection in self.page):
            self.go(next((place for place, fid in enumerate(self._queue.fids) if fid in fids), self.start))
        self._selection.select(boxes)

    def _look_ahead(self) -> None:
        if end := self._queue.page_end:
            # It is only drawn in advance, and turning to it will say what is wrong.
            with suppress(Refusal):
                self.next_page = self._queue.review.detections(self._queue.fids[end : end + self.size])
            self.changed.emit()

    def _follow(self, edits: list[Edit]) -> None:
        latest = {box.fid: box for box in boxes_of(edits)}
        self.page = [latest.get(old.fid, old) for old in self.page]
        self.changed.emit()

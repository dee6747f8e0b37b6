"""Going through the changes of a comparison, and deciding each."""

from __future__ import annotations

from pathlib import Path

from aqe_plugin.aqe_contract.changes import CHANGES, GONE, MOVED, NEW
from aqe_plugin.aqe_contract.schema import ACCEPTED, CORRECTED, REJECTED, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import changes
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import reading, writing


def change_if_any(row: Row) -> str:
    """Return which change it is if it is one, which follows from the dates that have a box."""
    if row["before_fid"] is None:
        return NEW
    return GONE if row["after_fid"] is None else MOVED


class Comparison:
    """Each decision goes into the later review as well, where a report and any fresh comparison find it.

    `position` runs one past the last change, which is the end. Every method may raise a Refusal.
    """

    def __init__(self, path: Path, before: Path, after: Path) -> None:
        self.path = path
        self.before = Review(before)
        self.after = Review(after)
        with self.before.read() as tables:
            self._earlier = changes.identity_of(tables)
        with reading(path) as tables:
            listed = changes.to_review(tables)
        self.fids = [fid for fid, _ in listed]
        self.decided = {fid for fid, is_decided in listed if is_decided}
        self.position = len(self.decided)
        self._history: list[tuple[int, Row]] = []

    @property
    def current(self) -> Row | None:
        if self.position == len(self.fids):
            return None
        with reading(self.path) as tables:
            if row := tables.row(CHANGES, self.fids[self.position]):
                return row
        raise Refusal(f"That change is no longer in {self.path.name}. Compare the dates again.")

    def step(self, by: int) -> None:
        self.position = min(max(self.position + by, 0), len(self.fids))

    def confirm(self) -> None:
        if row := self.current:
            self.decide(change_if_any(row))

    def decide(self, decision: str) -> None:
        """Give the current box a change, or `rejected` if it is no object, and go on to the next undecided one."""
        row = self.current
        if row is None:
            return
        if decision == REJECTED:
            self._write(row | {"status": REJECTED})
        else:
            self._write(row | {"change": decision, "status": ACCEPTED if decision == row["change"] else CORRECTED})
        self._history.append((self.position, row))
        order = [*range(self.position, len(self.fids)), *range(self.position)]
        self.position = next((place for place in order if self.fids[place] not in self.decided), len(self.fids))

    def undo(self) -> None:
        if self._history:
            self._write(self._history[-1][1])
            self.position, _ = self._history.pop()

    def _write(self, row: Row) -> None:
        decision = {UNREVIEWED: None, REJECTED: REJECTED}.get(row["status"], row["change"])
        # Nested, so that if either file is locked, neither is changed.
        with writing(self.path) as comparison, writing(self.after.path) as review:
            stored = comparison.row(CHANGES, row["fid"]) or {}
            comparison.update(CHANGES, stored, {"change": row["change"], "status": row["status"]})
            changes.keep_decision(review, self._earlier, row, decision)
        if decision:
            self.decided.add(row["fid"])
        else:
            self.decided.discard(row["fid"])

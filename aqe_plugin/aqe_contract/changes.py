"""What a comparison of two dates says of a box, and where the analyst's decisions about it are kept."""

from __future__ import annotations

import hashlib
import sqlite3

CHANGES = "changes"
"""The layer of a comparison. docs/change.md says what each of its columns means."""
COLUMNS = (
    *("change", "class", "reason", "status", "confidence", "moved_m"),
    *("before_fid", "after_fid", "before_run", "after_run", "date_from", "date_to", "shift_x", "shift_y"),
)

STAYED = "stayed"
MOVED = "moved"
GONE = "gone"
NEW = "new"
UNSURE = "unsure"

# From Okabe and Ito's palette, which every common kind of colour blindness tells apart.
CHANGE_COLOURS = {GONE: "#ff6a1f", NEW: "#2fb4ff", MOVED: "#f0e442", UNSURE: "#e08fc0", STAYED: "#b4b4b4"}

CHANGE_DECISIONS = "change_decisions"
"""A table of the later review, made at the first decision: `earlier`, `before_fid`, `after_fid` and `change`.

`earlier` is the other review's `identity`. `change` is `rejected` for what is no object on either date.
"""


def identity(database: sqlite3.Connection) -> str:
    """Return what tells a review from any other, and stays when it is renamed, dated, copied or merged into."""
    cursor = database.execute("SELECT * FROM runs ORDER BY run LIMIT 1")
    run = dict(zip((column[0] for column in cursor.description), cursor.fetchone()))
    facts = [run.get(field) for field in ("created", "model_hash", "view", "settings")]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def period(dates: list[str | None]) -> str | None:
    """Return the date of a review's runs or, as ISO 8601 writes it, the span of their dates."""
    known = sorted({date for date in dates if date})
    if len(known) > 1:
        return f"{known[0]}/{known[-1]}"
    return known[0] if known else None


# The layer of what retraining changed, and the values of its field `difference`.
DIFFERENCES = "differences"
DROPPED = "dropped"
ADDED = "added"

"""The rows of a comparison, and the decisions about them that the later review keeps."""

from __future__ import annotations

from aqe_plugin.aqe_contract.changes import CHANGE_DECISIONS, STAYED, UNSURE, identity
from aqe_plugin.aqe_contract.schema import UNREVIEWED
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import Tables


def to_review(comparison: Tables) -> list[tuple[int, bool]]:
    """Return the fid of each change or doubt, and whether it is decided. Changes lead, the least confident first."""
    sql = (
        "SELECT fid, status != :unreviewed FROM changes WHERE change != :stayed OR status != :unreviewed "
        "ORDER BY status = :unreviewed, change = :unsure, confidence, fid"
    )
    values = {"unreviewed": UNREVIEWED, "stayed": STAYED, "unsure": UNSURE}
    return [(fid, bool(is_decided)) for fid, is_decided in comparison.database.execute(sql, values)]


def identity_of(review: Tables) -> str:
    return identity(review.database)


def keep_decision(review: Tables, earlier: str, change: Row, decision: str | None) -> None:
    """Record a decision about a row of a comparison with the review `earlier`, or with None, take it back."""
    database = review.database
    review.add_table(CHANGE_DECISIONS, "earlier TEXT, before_fid INTEGER, after_fid INTEGER, change TEXT")
    key = [earlier, change["before_fid"], change["after_fid"]]
    database.execute("DELETE FROM change_decisions WHERE earlier = ? AND before_fid IS ? AND after_fid IS ?", key)
    if decision:
        sql = "INSERT INTO change_decisions (earlier, before_fid, after_fid, change) VALUES (?, ?, ?, ?)"
        database.execute(sql, [*key, decision])

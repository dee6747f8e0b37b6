"""The date of a review's imagery."""

from __future__ import annotations

from threading import Event

from aqe_plugin.aqe_contract.changes import period
from aqe_plugin.aqe_contract.schema import RUNS
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.records import RunRecord
from aqe_plugin.review.store.tables import Tables


def date_of(runs: dict[int, RunRecord]) -> str | None:
    return period([run.date for run in runs.values()])


def set_date(review: Review, date: str | None) -> None:
    """Give every run this date, as one step of the review's history."""

    def work(tables: Tables, _: Event) -> None:
        for row in list(tables.rows(RUNS)):
            tables.update(RUNS, row, {"date": date})

    review.change_in_bulk("change of date", work)

"""The tables: each figure's mean over seeds, and its spread."""

import statistics
from collections.abc import Sequence

from aqe_engine.cli.console import table
from aqe_training.ablation.rows import TITLES, rows_by_table
from aqe_training.ablation.runs import Figures, Runs
from aqe_training.config import Config

Table = dict[str, list[Figures]]
"""For each row, the figures of each seed."""

_SCORES = {
    "mAP50": "mAP50",
    "mAP75": "mAP75",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "median_angle_error_deg": "median error (deg)",
    "gross_angle_errors_pct": "over 10 deg (%)",
}
_COSTS = {"parameters_m": "parameters (M)", "gflops": "GFLOPs a crop", "step_ms": "step (ms)"}


def fill_tables(runs: Runs, base: Config, names: Sequence[str], seeds: int) -> dict[str, Table]:
    """Go seed by seed, so that an ablation that is stopped has whole tables for its first seeds."""
    rows = rows_by_table(base)
    tables: dict[str, Table] = {name: {label: [] for label in rows[name]} for name in names}
    for seed in range(base.seed, base.seed + seeds):
        for name, filled in tables.items():
            for label, row in rows[name].items():
                filled[label].append(runs.figures(row, seed))
    return tables


def as_text(name: str, rows: Table) -> str:
    columns = _COSTS if name == "cost" else _SCORES
    lines = [[label, *(_cell(seeds, key) for key in columns)] for label, seeds in rows.items()]
    return f"{TITLES[name]}\n{table([['', *columns.values()], *lines])}"


def _cell(seeds: Sequence[Figures], key: str) -> str:
    """A figure that some seed had too few hits for is left out, as a mean of the others would flatter the row."""
    if not all(key in figures for figures in seeds):
        return "-"
    values = [figures[key] for figures in seeds]
    return f"{statistics.mean(values):.2f}" + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")

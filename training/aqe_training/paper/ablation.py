"""Training and scoring the rows of an ablation, and its tables. Whatever is finished is kept, and never done again."""

import shutil
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch.utils.flop_counter import FlopCounterMode

from aqe_engine.cli.console import table
from aqe_engine.errors import AqeError
from aqe_engine.models.card import write_card
from aqe_engine.models.folder import CARD, WEIGHTS, Model, open_model
from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import save_weights
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.config import Config
from aqe_training.crops.source import Crops
from aqe_training.evaluation import evaluate
from aqe_training.fitting.devices import Replica
from aqe_training.fitting.loop import Fitted, reporting_out_of_memory
from aqe_training.labels.selection import with_only
from aqe_training.paper.ablation_rows import TITLES, Row, rows_by_table
from aqe_training.sample import LabelSet, as_searched, measured
from aqe_training.training import fingerprint, fit_network, new_card, split

Figures = dict[str, float]

_COST = "cost.json"
_FINGERPRINT = "fingerprint.txt"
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


class Runs:
    """The runs of one data set and one config. They share the decoded imagery, and the held-out samples."""

    def __init__(self, data: LabelSet, folder: Path, base: Config, replica: Replica, report: Reporter) -> None:
        if base.parent and not base.fresh_heads:
            raise AqeError("An ablation changes the network's head, so a parent needs `fresh_heads = true`.")
        data = with_only(data, base.classes)
        samples, self._held_out = split(data, base.seed)
        if not any((~sample.difficult).any() for sample in self._held_out):
            raise AqeError("No labelled box could be held out to compare the runs on. Give some with --val.")
        self._samples = measured(samples)
        card = new_card("", data.classes, self._samples, base)
        _claim(folder, fingerprint([*samples, *self._held_out], base, card.parent))
        self._folder = folder
        self._replica = replica
        self._report = report
        self._crops = Crops(as_searched(self._samples, card), card, base.crops, replica.device)

    def figures(self, row: Row, seed: int) -> Figures:
        """Return a row's scores on the held-out samples, and its cost."""
        folder = self._folder / f"{row.run}-seed{seed}"
        if not folder.exists():
            self._train(replace(row.config, seed=seed), folder)
        scores = folder / f"scores-xi{row.xi:g}.json"
        if not scores.exists():
            self._score(open_model(folder), row.xi, scores)
        return _read(scores) | _read(folder / _COST)

    def _train(self, config: Config, folder: Path) -> None:
        self._report.note(f"Training {folder.name}.")
        card = new_card(folder.name, self._crops.card.names, self._samples, config)
        self._crops.seed = config.seed
        pace = _Pace(self._report)
        partial = Path(f"{folder}.partial")
        with reporting_out_of_memory():
            self._crops.batch(0)  # decodes the imagery, which is no part of any one run's time
        fitted = fit_network(card, self._crops, config, self._replica, pace, partial)
        with staged(folder) as stand_in:
            stand_in.mkdir()
            save_weights(fitted.network, stand_in / WEIGHTS)
            write_card(card, stand_in / CARD)
            (stand_in / _COST).write_bytes(msgspec.json.encode(self._cost(fitted, pace)))
        shutil.rmtree(partial)

    def _score(self, model: Model, xi: float, path: Path) -> None:
        # Without int8, limits on size or a second look, which are no part of the paper and would blur the rows.
        device = self._replica.device.type
        precision = "float32" if device == "cpu" else "auto"
        options = Options(device=device, precision=precision, size_limits=False, second_look=False)  # type: ignore[arg-type]
        scores = evaluate(
            Model(model.folder, replace(model.card, xi=xi)), self._held_out, options, self._report
        ).scores()
        with staged(path) as stand_in:
            stand_in.write_bytes(msgspec.json.encode(scores))
        self._report.note(f"{model.card.name}, xi {xi:g}: mAP50 {scores['mAP50']:.1f}, mAP75 {scores['mAP75']:.1f}.")

    def _cost(self, fitted: Fitted[Detector], pace: "_Pace") -> Figures:
        network = fitted.network.to(self._replica.device).eval()
        side = self._crops.config.size_px
        with FlopCounterMode(display=False) as counter:
            network.requires_grad_(False)(torch.zeros(1, side, side, 3, device=self._replica.device))
        return {
            "parameters_m": sum(each.numel() for each in network.parameters()) / 1e6,
            "gflops": counter.get_total_flops() / 1e9,
            "steps": fitted.steps,
            "step_ms": 1000 * (pace.seconds_a_run() or fitted.seconds) / fitted.steps,
        }


class _Pace(Reporter):
    """Passes training's reports on and times them, so that warming up and checkpoints can be left out."""

    def __init__(self, report: Reporter) -> None:
        self._report = report
        self._marks: list[tuple[float, float]] = []

    def note(self, message: str) -> None:
        self._report.note(message)

    def progress(self, stage: str, done: float, total: float, **figures: float) -> None:
        self._marks.append((time.monotonic(), done / total))
        self._report.progress(stage, done, total, **figures)

    def seconds_a_run(self) -> float | None:
        """Return how long the whole run would take at its median pace."""
        seconds, shares = np.diff(np.reshape(self._marks, (-1, 2)), axis=0).T
        return float(np.median(seconds / shares)) if len(seconds) else None


def _claim(folder: Path, description: str) -> None:
    """Mark a folder that holds no work yet as this ablation's, or check that it is."""
    mark = folder / _FINGERPRINT
    if not folder.exists() or all(path == mark for path in folder.iterdir()):
        with staged(mark) as stand_in:
            stand_in.write_text(description)
    elif not mark.exists() or mark.read_text() != description:
        raise AqeError(
            f"{folder} holds other files, or an ablation with other data or settings. Choose another output."
        )


def _read(path: Path) -> Figures:
    return msgspec.json.decode(path.read_bytes(), type=Figures)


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

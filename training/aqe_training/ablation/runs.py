"""Training and scoring rows. Whatever is finished is kept in the output folder, and is never done again."""

import shutil
import time
from pathlib import Path

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch.utils.flop_counter import FlopCounterMode

from aqe_engine.errors import AqeError
from aqe_engine.models.card import write_card
from aqe_engine.models.folder import CARD, WEIGHTS, Model, open_model
from aqe_engine.network.weights import save_weights
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.ablation.rows import Row
from aqe_training.config import Config
from aqe_training.crops.source import Crops
from aqe_training.evaluation import evaluate
from aqe_training.fitting.devices import Team
from aqe_training.fitting.loop import Fitted, naming_a_full_gpu
from aqe_training.sample import LabelSet
from aqe_training.training import fingerprint, fit_network, new_card, split

Figures = dict[str, float]

_COST, _FINGERPRINT = "cost.json", "fingerprint.txt"


class Runs:
    """The runs of one data set and one config. They share the decoded imagery, and the held-out samples."""

    def __init__(self, data: LabelSet, folder: Path, base: Config, team: Team, report: Reporter) -> None:
        if base.parent or base.teacher:
            raise AqeError("An ablation changes the network's head, so its config cannot have a parent or a teacher.")
        samples, self._held_out = split(data, base.seed)
        if not any((~sample.difficult).any() for sample in self._held_out):
            raise AqeError("No labelled box could be held out to compare the runs on. Give some with --val.")
        _claim(folder, fingerprint([*samples, *self._held_out], base))
        self._folder, self._team, self._report = folder, team, report
        self._crops = Crops(samples, new_card("", data.classes, samples, base), base.crops, team.device)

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
        card = new_card(folder.name, self._crops.card.names, self._crops.samples, config)
        self._crops.seed, pace, partial = config.seed, _Pace(self._report), Path(f"{folder}.partial")
        with naming_a_full_gpu():
            self._crops.batch(0)  # decodes the imagery, which is no part of any one run's time
        fitted = fit_network(card, self._crops, config, self._team, pace, partial)
        with staged(folder) as stand_in:
            stand_in.mkdir()
            save_weights(fitted.network, stand_in / WEIGHTS)
            write_card(card, stand_in / CARD)
            (stand_in / _COST).write_bytes(msgspec.json.encode(self._cost(fitted, pace)))
        shutil.rmtree(partial)

    def _score(self, model: Model, xi: float, path: Path) -> None:
        # Neither int8 nor limits on size, which are no part of the paper and would blur what the rows differ in.
        device = self._team.device.type
        precision = "float32" if device == "cpu" else "auto"
        options = Options(device=device, precision=precision, size_limits=False)  # type: ignore[arg-type]
        scores = evaluate(
            Model(model.folder, replace(model.card, xi=xi)), self._held_out, options, self._report
        ).scores()
        with staged(path) as stand_in:
            stand_in.write_bytes(msgspec.json.encode(scores))
        self._report.note(f"{model.card.name}, xi {xi:g}: mAP50 {scores['mAP50']:.1f}, mAP75 {scores['mAP75']:.1f}.")

    def _cost(self, fitted: Fitted, pace: "_Pace") -> Figures:
        network, side = fitted.network.to(self._team.device).eval(), self._crops.config.size_px
        with FlopCounterMode(display=False) as counter:
            network.requires_grad_(False)(torch.zeros(1, side, side, 3, device=self._team.device))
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

"""Training each branch that answers for a class taught, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from msgspec.structs import replace
from torch import nn
from torch.optim.swa_utils import update_bn

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.network.branched import BranchedDetector, branch_labels
from aqe_engine.reporting import Reporter
from aqe_training.config import Config, CropConfig, OptimiserConfig
from aqe_training.crops.source import Crops
from aqe_training.fitting.devices import Team
from aqe_training.fitting.loop import FitError, fit
from aqe_training.fitting.threads import on_spare_cores
from aqe_training.retraining.budget import Budget
from aqe_training.retraining.lessons import REJECTED, for_crops
from aqe_training.retraining.objective import Learning, Mending
from aqe_training.retraining.time_limit import TimeLimit
from aqe_training.sample import Sample

_RECIPE = Config(
    crops=CropConfig(size_px=256, batch=8, scale=(0.7, 1.5), uniform_share=0.25),
    optimiser=OptimiserConfig(rate=2e-3, warmup_steps=50, ema_steps=300),
)
_MENDING_RATE = 3e-4
_KEPT_SHARE = 0.25  # of a mended branch's former weights
# Long training fits a new class's boxes better, but makes it bolder on strange ground. A blend has the best of both.
_EARLY_STEP, _EARLY_SHARE, _STATISTICS_BATCHES = 400, 0.5, 12
# Going over a few labels for longer would only learn them by heart.
_LEARNING_STEPS_A_DECISION, _MENDING_STEPS_A_DECISION, _FEWEST_STEPS = 10, 2, 300
_MOST_REHEARSAL_SHARE = 0.4  # of a branch's time
_SECONDS_A_REHEARSAL_CROP, _FEWEST_REHEARSAL_CROPS, _MOST_REHEARSAL_CROPS = 8, 4, 48


@dataclass(frozen=True)
class Course:
    """Teaches `taught` from `samples`. The first `known` of the card's classes are the parent's."""

    card: Card
    known: int
    taught: Sequence[str]
    samples: Sequence[Sample]

    def branches(self) -> dict[str, range]:
        labels = branch_labels(self.card.architecture, len(self.card.classes))
        return {name: own for name, own in labels.items() if any(self.card.names[i] in self.taught for i in own)}


def teach(child: BranchedDetector, course: Course, budget: Budget, device: torch.device, report: Reporter) -> int:
    """Train `child` in place, and return the steps taken."""
    steps, branches = 0, course.branches()
    settings = replace(_RECIPE.crops, memory_gb=min(_RECIPE.crops.memory_gb, budget.decoded_gb / len(branches)))
    for turn, (name, labels) in enumerate(branches.items()):
        classes, is_new = course.card.classes[labels.start : labels.stop], labels.start >= course.known
        samples = for_crops(course.samples, [each.name for each in classes if each.name in course.taught])
        crops = Crops(samples, replace(course.card, classes=(*classes, ObjectClass(REJECTED))), settings, device)
        waiting = len(branches) - turn
        with on_spare_cores():
            example, rehearsed = crops.batch(0), _rehearsal_crops(budget.worth_s / len(branches))
            preparing = TimeLimit(_MOST_REHEARSAL_SHARE * budget.training_s(waiting, len(branches)))
            objective = Learning(child, name) if is_new else Mending(child, name, example, rehearsed, preparing)

        seconds = budget.training_s(waiting, len(branches))
        config = _config(sum(len(sample.boxes) for sample in samples), seconds, is_new=is_new)
        progress = _Turn(report, turn, len(branches), budget.finishing_s + (waiting - 1) * seconds)
        try:
            fitted = fit(objective, crops, config, Team(device), progress, early_step=_EARLY_STEP)
        except FitError as error:
            raise AqeError(f"{error.cause} Check the labels for stray boxes, or use --device cpu.") from error
        if fitted.steps < _FEWEST_STEPS:
            report.warning(
                f"There was time for only {fitted.steps} steps, and learning takes {_FEWEST_STEPS} or more. "
                "Allow more minutes for a better model."
            )
        learnt, steps = objective.network, steps + fitted.steps
        learnt.load_state_dict(fitted.network.state_dict())
        if not is_new:
            _blend(learnt, child.branches[name], _KEPT_SHARE)
        elif fitted.early:
            _blend(learnt, fitted.early, _EARLY_SHARE)
            with on_spare_cores():  # the blend has batch statistics of its own
                update_bn(([crops.batch(fitted.steps + more)] for more in range(_STATISTICS_BATCHES)), objective)
        child.branches[name].load_state_dict(learnt.state_dict())
    return steps


@torch.no_grad()
def _blend(network: nn.Module, former: nn.Module, share: float) -> None:
    for new, old in zip(network.parameters(), former.parameters(), strict=True):
        new.lerp_(old.to(new.device), share)


def _rehearsal_crops(seconds: float) -> int:
    return min(_MOST_REHEARSAL_CROPS, max(_FEWEST_REHEARSAL_CROPS, int(seconds / _SECONDS_A_REHEARSAL_CROP)))


def _config(decisions: int, seconds: float, *, is_new: bool) -> Config:
    steps = max(_FEWEST_STEPS, decisions * (_LEARNING_STEPS_A_DECISION if is_new else _MENDING_STEPS_A_DECISION))
    optimiser = _RECIPE.optimiser if is_new else replace(_RECIPE.optimiser, rate=_MENDING_RATE)
    return replace(_RECIPE, minutes=seconds / 60, steps=steps, optimiser=optimiser)


@dataclass
class _Turn(Reporter):
    """Reports one branch's training as a part of the whole, after which `later_s` are still to go."""

    report: Reporter
    turn: int
    turns: int
    later_s: float

    def progress(self, stage: str, done: float, total: float, **figures: float) -> None:
        figures["seconds_left"] += self.later_s
        self.report.progress(stage, self.turn + done / total, self.turns, **figures)

"""Fine-tuning each branch that answers for a class in the labels, one after another."""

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
from aqe_training.config import CropConfig, FitConfig, OptimiserConfig
from aqe_training.crops.source import Crops
from aqe_training.fitting.devices import Replica, on_spare_cores
from aqe_training.fitting.loop import FitError, fit
from aqe_training.retraining.deadline import Budget, Deadline
from aqe_training.retraining.objectives import BranchObjective, CorrectionObjective, NewClassObjective
from aqe_training.retraining.samples import REJECTED, for_crops
from aqe_training.sample import Sample, as_searched

_OPTIMISER = OptimiserConfig(rate=2e-3, warmup_steps=50, ema_steps=300)
_CORRECTION_RATE = 3e-4
_PARENT_SHARE = 0.25  # of a corrected branch's final weights
_SNAPSHOT_SHARE = 0.5  # of a new branch's
_STATISTICS_BATCHES = 12
_MOST_REPLAY_SHARE = 0.4  # of a branch's time
_SECONDS_A_REPLAY_CROP = 8
_FEWEST_REPLAY_CROPS = 4


@dataclass(frozen=True)
class Recipe:
    """How much work a branch gets. Going over a few labels for more steps would only overfit them."""

    crops: CropConfig
    mixed_precision: bool = True
    fewest_steps: int = 300
    new_class_steps_a_decision: int = 10
    correction_steps_a_decision: int = 2
    most_replay_crops: int = 48
    snapshot_step: int = 400
    """Long training fits a new class's boxes better, but finds more false ones on other imagery. The average of the
    last weights and this step's has the best of both."""


RECIPE = Recipe(CropConfig(size_px=256, batch=8, scale=(0.7, 1.5), uniform_share=0.25))


@dataclass(frozen=True)
class BranchData:
    """What one branch learns from. `card` has the branch's classes, and then the stand-in for rejections."""

    name: str
    is_new: bool
    card: Card
    samples: Sequence[Sample]


def branches_to_train(card: Card, parent: Card, names: Sequence[str], samples: Sequence[Sample]) -> list[BranchData]:
    """Return the branches of `card` that answer for any of the classes `names`."""
    branches = []
    for branch, labels in branch_labels(card.architecture, len(card.classes)).items():
        classes = [card.classes[label] for label in labels]
        if trained := [each.name for each in classes if each.name in names]:
            is_new = labels.start >= len(parent.classes)
            own_card = replace(card, classes=(*classes, ObjectClass(REJECTED)))
            own_samples = as_searched(for_crops(samples, trained), card, card.names.index(trained[0]))
            branches.append(BranchData(branch, is_new, own_card, own_samples))
    return branches


def fine_tune(
    child: BranchedDetector, branches: Sequence[BranchData], budget: Budget, device: torch.device, report: Reporter
) -> int:
    """Train `child` in place, and return the steps taken."""
    steps = 0
    memory_gb = min(RECIPE.crops.memory_gb, budget.deadline.decoded_gb / len(branches))
    for done, data in enumerate(branches):
        crops = Crops(data.samples, data.card, replace(RECIPE.crops, memory_gb=memory_gb), device)
        objective = _objective(child, data, crops, budget, done)
        seconds = budget.training_s(done)
        later_s = budget.finishing_s + (len(branches) - done - 1) * seconds
        progress = _BranchProgress(report, done, len(branches), later_s)
        try:
            fitted = fit(
                objective, crops, _config(data, seconds), Replica(device), progress, None, RECIPE.snapshot_step
            )
        except FitError as error:
            raise AqeError(f"{error.cause} Check the labels for stray boxes, or use --device cpu.") from error
        if fitted.steps < RECIPE.fewest_steps:
            report.warning(
                f"There was time for only {fitted.steps} steps, and learning takes {RECIPE.fewest_steps} or more. "
                "Allow more minutes for a better model."
            )

        branch = objective.network
        branch.load_state_dict(fitted.network.state_dict())
        if not data.is_new:
            _interpolate(branch, child.branches[data.name], _PARENT_SHARE)
        elif fitted.snapshot:
            _interpolate(branch, fitted.snapshot, _SNAPSHOT_SHARE)
            with on_spare_cores():  # the average has batch statistics of its own
                update_bn(([crops.batch(fitted.steps + more)] for more in range(_STATISTICS_BATCHES)), objective)
        child.branches[data.name].load_state_dict(branch.state_dict())
        steps += fitted.steps
    return steps


@on_spare_cores()
def _objective(child: BranchedDetector, data: BranchData, crops: Crops, budget: Budget, done: int) -> BranchObjective:
    example = crops.batch(0)  # decodes the imagery, before the time that is left is shared out
    if data.is_new:
        return NewClassObjective(child, data.name)
    affordable = int(budget.deadline.seconds / budget.branches / _SECONDS_A_REPLAY_CROP)
    replay_crops = min(RECIPE.most_replay_crops, max(_FEWEST_REPLAY_CROPS, affordable))
    deadline = Deadline(_MOST_REPLAY_SHARE * budget.training_s(done))
    return CorrectionObjective(child, data.name, example, replay_crops, deadline)


def _config(data: BranchData, seconds: float) -> FitConfig:
    decisions = sum(len(sample.boxes) for sample in data.samples)
    steps_a_decision = RECIPE.new_class_steps_a_decision if data.is_new else RECIPE.correction_steps_a_decision
    return FitConfig(
        steps=max(RECIPE.fewest_steps, decisions * steps_a_decision),
        minutes=seconds / 60,
        mixed_precision=RECIPE.mixed_precision,
        optimiser=_OPTIMISER if data.is_new else replace(_OPTIMISER, rate=_CORRECTION_RATE),
    )


@torch.no_grad()
def _interpolate(network: nn.Module, other: nn.Module, share: float) -> None:
    """Move a network's weights so much of the way to another's."""
    for own, theirs in zip(network.parameters(), other.parameters(), strict=True):
        own.lerp_(theirs.to(own.device), share)


@dataclass
class _BranchProgress(Reporter):
    """Reports one branch's training as a part of the whole, after which `later_s` are still to go."""

    report: Reporter
    branches_done: int
    branches: int
    later_s: float

    def progress(self, stage: str, done: float, total: float, **figures: float) -> None:
        figures["seconds_left"] += self.later_s
        self.report.progress(stage, self.branches_done + done / total, self.branches, **figures)

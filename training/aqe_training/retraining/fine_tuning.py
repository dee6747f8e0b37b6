"""Fine-tuning the branches that answer for added classes, one after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from msgspec.structs import replace
from torch import nn
from torch.optim.swa_utils import update_bn

from aqe_engine.devices import choose_device
from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.models.folder import Model
from aqe_engine.network.branched import BranchedDetector, branch_labels
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.weights import build_network, load_network
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_training.config import CropConfig, FitConfig, OptimiserConfig
from aqe_training.crops.source import Crops
from aqe_training.fitting.devices import Replica, on_spare_cores
from aqe_training.fitting.loop import FitError, fit
from aqe_training.output.folder import write_model
from aqe_training.quantisation.inheritance import Inheritance
from aqe_training.retraining.deadline import Budget, Deadline
from aqe_training.retraining.objectives import BranchObjective
from aqe_training.retraining.samples import REJECTED, for_crops
from aqe_training.sample import Sample, as_searched

_OPTIMISER = OptimiserConfig(rate=2e-3, warmup_steps=50, ema_steps=300)
_AGAIN_RATE = 5e-4  # for a branch that has been trained before
_EARLIER_SHARE = 0.5  # of a branch's final weights: those of its snapshot or, if it is trained again, its parent's
_STATISTICS_BATCHES = 12


@dataclass(frozen=True)
class Recipe:
    """How much work a branch gets. Going over a few labels for more steps would only overfit them."""

    crops: CropConfig
    mixed_precision: bool = True
    fewest_steps: int = 300
    steps_a_decision: int = 10
    snapshot_step: int = 400
    """Long training fits a new class's boxes better, but finds more false ones on other imagery. The average of the
    last weights and this step's has the best of both."""


RECIPE = Recipe(CropConfig(size_px=256, batch=8, scale=(0.7, 1.5), uniform_share=0.25, degrade=False))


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


def write_fine_tuned(
    parent: Model,
    card: Card,
    names: Sequence[str],
    samples: Sequence[Sample],
    folder: Path,
    deadline: Deadline,
    searching_s: float,
    options: Options,
    report: Reporter,
) -> int:
    """Write the card's network, with the branches for `names` trained, and return the steps taken."""
    branches = branches_to_train(card, parent.card, names, samples)
    inheritance = Inheritance(parent, [each.name for each in branches]) if parent.onnx("int8").exists() else None
    report.progress("Preparing", 0, 1)
    torch.manual_seed(0)
    child = child_network(cast(DenseDetector, load_network(parent)), card)
    budget = Budget(deadline, len(branches), searching_s)
    device = torch.device(choose_device(options.device))
    steps = sum(_fine_tune(child, data, done, budget, device, report) for done, data in enumerate(branches))
    write_model(child, card, folder, [sample for each in branches for sample in each.samples], report, inheritance)
    return steps


def child_network(parent: DenseDetector, card: Card) -> BranchedDetector:
    """Return the card's network with the parent's weights. A further branch starts as the original neck and heads."""
    child = cast(BranchedDetector, build_network(card))
    inherited = parent.state_dict()
    for branch in child.branches.values():
        branch.load_state_dict({key: inherited[key] for key in branch.state_dict() if ".classes." not in key}, False)
    child.load_state_dict(inherited, strict=False)
    return child.eval()


def _fine_tune(
    child: BranchedDetector, data: BranchData, done: int, budget: Budget, device: torch.device, report: Reporter
) -> int:
    """Train one of the child's branches in place, after so many are `done`, and return the steps taken."""
    memory_gb = min(RECIPE.crops.memory_gb, budget.deadline.decoded_gb / budget.branches)
    crops = Crops(data.samples, data.card, replace(RECIPE.crops, memory_gb=memory_gb), device)
    with on_spare_cores():
        crops.batch(0)  # decodes the imagery, before the time that is left is shared out
    objective = BranchObjective(child, data.name)
    seconds = budget.training_s(done)
    later_s = budget.finishing_s + (budget.branches - done - 1) * seconds
    progress = _BranchProgress(report, done, budget.branches, later_s)
    try:
        fitted = fit(objective, crops, _config(data, seconds), Replica(device), progress, None, RECIPE.snapshot_step)
    except FitError as error:
        raise AqeError(f"{error.cause} Check the labels for stray boxes, or use --device cpu.") from error
    if fitted.steps < RECIPE.fewest_steps:
        lacking_s = budget.branches * seconds * (RECIPE.fewest_steps / fitted.steps - 1)
        minutes = math.ceil((budget.deadline.seconds + lacking_s) / 60)
        report.warning(
            f"There was time for only {fitted.steps} steps, and learning takes {RECIPE.fewest_steps} or more. "
            f"Allow more minutes for a better model: {minutes} or more."
        )

    branch = objective.network
    branch.load_state_dict(fitted.network.state_dict())
    if earlier := fitted.snapshot if data.is_new else child.branches[data.name]:
        _interpolate(branch, earlier, _EARLIER_SHARE)
        with on_spare_cores():  # the average has batch statistics of its own
            update_bn(([crops.batch(fitted.steps + more)] for more in range(_STATISTICS_BATCHES)), objective)
    child.branches[data.name].load_state_dict(branch.state_dict())
    return fitted.steps


def _config(data: BranchData, seconds: float) -> FitConfig:
    decisions = sum(len(sample.boxes) for sample in data.samples)
    return FitConfig(
        steps=max(RECIPE.fewest_steps, decisions * RECIPE.steps_a_decision),
        minutes=seconds / 60,
        mixed_precision=RECIPE.mixed_precision,
        optimiser=_OPTIMISER if data.is_new else replace(_OPTIMISER, rate=_AGAIN_RATE),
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

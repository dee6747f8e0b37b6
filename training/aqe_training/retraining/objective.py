"""What a retraining minimises. Only branches learn; the backbone runs once a step, with no backward pass."""

import copy
from collections.abc import Collection
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.models.card import Card
from aqe_engine.network.branched import BranchedDetector, branch_labels
from aqe_engine.network.detector import Prediction
from aqe_engine.network.weights import fold_batch_norm
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.objectives.dense import dense_loss, imitation_loss, in_float32

_LOGIT_WEIGHT = 1.0
_KEPT_SHARE = 0.5


class BranchObjective(nn.Module):
    """Teaches the classes `taught` to the branches that answer for them.

    A branch of classes new to the model learns freely. Any other has skills to keep: it follows its former self
    wherever the labels are silent, and keeps its batch statistics.
    """

    def __init__(self, child: BranchedDetector, card: Card, taught: Collection[int], known_classes: int) -> None:
        super().__init__()
        labels = branch_labels(card.architecture, len(card.classes))
        self._labels = {name: each for name, each in labels.items() if any(label in each for label in taught)}
        self._experienced = [name for name, each in self._labels.items() if each.start < known_classes]
        self._code = child.code
        self.network = nn.ModuleDict({name: copy.deepcopy(child.branches[name]) for name in self._labels})
        self.before = copy.deepcopy(child).eval().requires_grad_(False)
        fold_batch_norm(self.before)
        self.is_taught = nn.Buffer(torch.tensor([label in taught for label in range(len(card.classes))]))

    def train(self, mode: bool = True) -> Self:
        for name, branch in self.network.items():
            branch.train(mode and name not in self._experienced)
        return self

    def forward(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            features = self.before.backbone(self.before.normalise(batch.pixels))
            lessons = {name: in_float32(self.before.branches[name](features)) for name in self._experienced}
        predictions = {name: in_float32(branch(features)) for name, branch in self.network.items()}
        losses = []
        with torch.autocast(batch.pixels.device.type, enabled=False):
            for name, prediction in predictions.items():
                labelled = self._labels_for(batch, self._labels[name])
                losses.append(dense_loss(prediction, self._code, labelled, LossConfig()))
                if name in lessons:
                    losses.append(_drift(prediction, lessons[name], labelled))
        return torch.stack(losses).sum()

    def _labels_for(self, batch: Batch, labels: range) -> Batch:
        """Return what a batch says of one branch's classes, numbered as that branch's outputs."""
        is_own = (batch.labels >= labels.start) & (batch.labels < labels.stop)
        own = slice(labels.start, labels.stop)
        checked = batch.checked[..., own] & self.is_taught[own]
        return Batch(
            batch.pixels, batch.boxes[is_own], batch.labels[is_own] - labels.start, batch.images[is_own], checked
        )

    @torch.no_grad()
    def graft(self, learnt: nn.Module, child: BranchedDetector) -> None:
        """Put the `learnt` branches into `child`. One with skills to keep goes only part of the way."""
        for name, branch in cast(nn.ModuleDict, learnt.cpu()).items():
            if name in self._experienced:
                for new, old in zip(branch.parameters(), child.branches[name].parameters(), strict=True):
                    new.lerp_(old, _KEPT_SHARE)
            child.branches[name].load_state_dict(branch.state_dict())


def _drift(prediction: Prediction, lesson: Prediction, batch: Batch) -> Tensor:
    """Return how far a branch has moved from its former self, on the ground and classes that nobody checked."""
    is_checked = batch.checked_at(prediction.references[..., :2])
    logits = torch.where(is_checked, prediction.logits.detach(), lesson.logits)
    codes = torch.where(is_checked.any(2, keepdim=True), prediction.codes.detach(), lesson.codes)
    # Scores near 0 hardly count in the imitation, yet they are all that the user's imagery shows of absent classes.
    absent = F.mse_loss(prediction.logits, logits)
    return imitation_loss(prediction, lesson._replace(logits=logits, codes=codes)) + _LOGIT_WEIGHT * absent

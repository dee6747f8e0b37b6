"""A retrained network: the original, untouched, and branches on its backbone that answer for the classes retrained."""

import copy
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.models.card import Architecture
from aqe_engine.network.codes import Code
from aqe_engine.network.dense import DenseDetector, Head, predict
from aqe_engine.network.detector import Prediction

CORRECTED = "corrected"
_NEVER = -30.0  # a logit that no minimum score reaches


class Branch(nn.Module):
    """A neck and heads, from a backbone's features to a prediction."""

    def __init__(self, neck: nn.Module, heads: nn.ModuleList) -> None:
        super().__init__()
        self.neck = neck
        self.heads = heads

    def forward(self, features: Sequence[Tensor]) -> Prediction:
        return predict(self.heads, self.neck(features))


def branch_labels(architecture: Architecture, classes: int) -> dict[str, range]:
    """Return the classes that each branch has outputs for, by the branch's name."""
    edges = list(itertools.accumulate(architecture.added, initial=classes - sum(architecture.added)))
    added = {f"added{index}": range(*pair) for index, pair in enumerate(itertools.pairwise(edges))}
    return {CORRECTED: range(edges[0])} | added if architecture.corrected else added


class BranchedDetector(DenseDetector):
    """Gives the original's rows and then each branch's, so a class that no branch answers for is exactly as it was."""

    is_corrected: Tensor

    def __init__(self, architecture: Architecture, classes: int, code: Code) -> None:
        original = classes - sum(architecture.added)
        super().__init__(architecture, original, code)
        self._classes = classes
        self._labels = branch_labels(architecture, classes)
        self.branches = nn.ModuleDict()
        for name, labels in self._labels.items():
            heads = (Head(width, architecture.class_kernel, len(labels), code.width) for width in architecture.widths)
            self.branches[name] = Branch(copy.deepcopy(self.neck), nn.ModuleList(heads))
        is_corrected = torch.tensor([label in architecture.corrected for label in range(original)])
        self.register_buffer("is_corrected", is_corrected, persistent=False)

    def forward(self, pixels: Tensor) -> Prediction:
        features = self.backbone(self.normalise(pixels))
        parts = [self._among_all(predict(self.heads, self.neck(features)), range(len(self.is_corrected)))]
        parts += [self._among_all(branch(features), self._labels[name]) for name, branch in self.branches.items()]
        if CORRECTED in self.branches:
            # Both score all the original classes, so that a cell still gives one class. Each keeps the rows it answers.
            parts[0] = _silenced(parts[0], self.is_corrected)
            parts[1] = _silenced(parts[1], ~self.is_corrected)
        return Prediction(*(torch.cat(rows, 1) for rows in zip(*parts, strict=True)))

    def _among_all(self, part: Prediction, labels: range) -> Prediction:
        return part._replace(logits=F.pad(part.logits, (labels.start, self._classes - labels.stop), value=_NEVER))


def _silenced(part: Prediction, is_silent: Tensor) -> Prediction:
    """Return a prediction without the rows whose best class is a silent one."""
    best = part.logits[..., : len(is_silent)].argmax(2, keepdim=True)
    return part._replace(logits=part.logits.masked_fill(is_silent[best], _NEVER))

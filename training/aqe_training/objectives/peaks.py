"""Keeping a backbone's activations within a range that 8 bits resolve."""

import torch
from torch import Tensor, nn

from aqe_training.crops.batch import Batch

_TAME = 8.0


class PeakPenalty(nn.Module):
    """Adds to an objective the log of each layer's peak, where that is over eight times a normalised activation.

    Left alone, a few channels grow a hundred times larger than the rest, and take all of int8's levels for themselves.
    """

    def __init__(self, objective: nn.Module, weight: float) -> None:
        super().__init__()
        self.objective, self._weight = objective, weight
        blocks = objective.get_submodule("network.backbone.blocks")
        norms = [module for module in blocks.modules() if isinstance(module, nn.BatchNorm2d)]
        self._layers = norms + [module for module in blocks.modules() if getattr(module, "has_skip", False)]
        self._peaks: list[Tensor] = []
        self._is_watching = False

    @property
    def network(self) -> nn.Module:
        return self.objective.get_submodule("network")

    def forward(self, batch: Batch) -> Tensor:
        if not self._is_watching:  # only now, so that the copy that averages the weights has no hooks
            self._is_watching = True
            for layer in self._layers:
                layer.register_forward_hook(self._note_peak)
        loss = self.objective(batch)
        excess = (torch.stack(self._peaks).float() / _TAME).clamp(min=1).log()
        self._peaks.clear()
        return loss + self._weight * excess.mean(1).sum()

    def _note_peak(self, _layer: nn.Module, _inputs: object, output: Tensor) -> None:
        self._peaks.append(output.abs().amax((1, 2, 3)).float())

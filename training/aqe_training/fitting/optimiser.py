"""The optimiser, its rate over a run, and the EMA of the weights."""

import torch
from timm.utils import ModelEmaV3
from torch import nn

from aqe_training.config import OptimiserConfig

_FLAT_SHARE = 0.3
_FINAL_FACTOR = 0.02


def make_optimiser(objective: nn.Module, config: OptimiserConfig) -> torch.optim.Optimizer:
    """Only weights decay, not biases or norms, and the backbone learns more slowly than the rest."""
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in objective.named_parameters():
        if parameter.requires_grad:
            groups.setdefault(("backbone." in name, parameter.ndim > 1), []).append(parameter)
    settings = [
        {
            "params": parameters,
            "peak_rate": config.rate * (config.backbone_factor if is_backbone else 1),
            "weight_decay": config.weight_decay * is_weight,
        }
        for (is_backbone, is_weight), parameters in groups.items()
    ]
    if config.kind == "sgd":
        return torch.optim.SGD(settings, momentum=0.9)
    return torch.optim.AdamW(settings, fused=not next(objective.parameters()).is_mps)


def rate_factor(step: int, progress: float, config: OptimiserConfig) -> float:
    """Warm up, then fall: by tenths at `tenth_at`, or else in a line after a flat start."""
    warmup = min(1, max((step + 1) / config.warmup_steps, progress / 0.1))  # a short run warms up in its first tenth
    if config.tenth_at:
        return warmup * 0.1 ** sum(progress >= share for share in config.tenth_at)
    return warmup * (1 - (1 - _FINAL_FACTOR) * max(0, progress - _FLAT_SHARE) / (1 - _FLAT_SHARE))


class Ema(ModelEmaV3):
    """The exponential moving average of a network's weights and batch statistics, over about `steps` steps."""

    def __init__(self, network: nn.Module, steps: int) -> None:
        super().__init__(network)
        self.module.requires_grad_(False)
        self._steps = steps

    def get_decay(self, step: int | None = None) -> float:
        # Early on it looks back a tenth of the run so far, so that a short run is not dragged to its start.
        return 1 - 1 / min(self._steps, 1 + (step or 0) / 10)

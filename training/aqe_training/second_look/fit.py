"""The second stage of `aqe train`."""

import copy
from collections import Counter
from collections.abc import Sequence

import torch
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.models.card import Card, Look
from aqe_engine.network.detector import Detector
from aqe_engine.network.second_look import SecondLook
from aqe_engine.network.weights import fold_batch_norm
from aqe_engine.reporting import Reporter
from aqe_training.config import Config, OptimiserConfig
from aqe_training.crops.source import Crops
from aqe_training.fitting.checkpoint import Checkpoint
from aqe_training.fitting.devices import Replica
from aqe_training.fitting.loop import Fitted, fit
from aqe_training.sample import Sample
from aqe_training.second_look.objective import SecondLookObjective

MIN_STEPS = 2000
"""With fewer, a second look adds too little to be worth its time."""
_OPTIMISER = OptimiserConfig(rate=3e-3, warmup_steps=100, ema_steps=200)
_MIN_FRONTS = 100  # of a class, to learn its front from


def fit_second_look(
    detector: Fitted[Detector], crops: Crops, config: Config, replica: Replica, report: Reporter, checkpoint: Checkpoint
) -> Fitted[SecondLook] | None:
    """Train a second look at a detector's boxes, for its share of the run. Return None if that is too short."""
    settings = replace(config, optimiser=_OPTIMISER)
    if not config.keep_detector:
        share = config.second_look_share
        steps = max(1, round(share * detector.steps))
        if steps < MIN_STEPS:
            return None
        settings = replace(settings, steps=steps, epochs=None, minutes=config.minutes and share * config.minutes)
    frozen = copy.deepcopy(detector.network).eval()
    fold_batch_norm(frozen)
    frozen.to(replica.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.manual_seed(config.seed)
    objective = SecondLookObjective(SecondLook(len(crops.card.classes)), frozen, config.loss)
    return fit(objective, crops, replace(settings, compile=False), replica, report, checkpoint)


def look_of(card: Card, samples: Sequence[Sample]) -> Look:
    """Describe a second look that has learnt from `samples`."""
    counts = Counter(
        class_key(name) for sample in samples if sample.has_front is not None for name in sample.names[sample.has_front]
    )
    return Look(tuple(card.names), tuple(name for name in card.names if counts[class_key(name)] >= _MIN_FRONTS))

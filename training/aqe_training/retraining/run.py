"""One retraining, from labelled data to a model folder and a verdict, within a time limit."""

import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from aqe_engine.models.card import ObjectClass, write_card
from aqe_engine.models.folder import CARD, Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.search.runner import choose_device
from aqe_engine.staging import staged
from aqe_training.config import Config, CropConfig, OptimiserConfig
from aqe_training.crops.source import Crops
from aqe_training.evaluation import evaluate
from aqe_training.fitting.devices import Team
from aqe_training.fitting.finish import write_model
from aqe_training.fitting.loop import fit
from aqe_training.retraining.lessons import REJECTED, for_crops, split
from aqe_training.retraining.objective import BranchObjective
from aqe_training.retraining.offspring import load_parent, offspring
from aqe_training.retraining.syllabus import child_card, taught_classes
from aqe_training.retraining.time_limit import TimeLimit
from aqe_training.retraining.verdict import Comparison, compare
from aqe_training.sample import LabelSet, Sample

_RECIPE = Config(
    crops=CropConfig(size_px=256, batch=8, scale=(0.7, 1.5), uniform_share=0.25),
    optimiser=OptimiserConfig(rate=2e-3, warmup_steps=50, ema_steps=300),
)
_JUDGED_PIXELS_A_SECOND = 500_000  # of the limit; two cores then spend about a tenth of it on the comparison
_MIN_JUDGED_PIXELS = 2**25
_MIN_TRAINING_SHARE = 0.25


def retrain(
    sets: Sequence[LabelSet], parent: Model, output: Path, limit: TimeLimit, options: Options, report: Reporter
) -> Comparison:
    """Write the retrained model to `output`, and compare it with its parent."""
    parent_network = load_parent(parent)
    samples, held_out = split(sets, parent)
    taught = taught_classes(samples, parent.card, report)
    card = child_card(output.resolve().name, parent, taught, samples)
    held_out = _affordable(held_out, limit.seconds, report)

    judging_from_s = time.monotonic()
    old = evaluate(parent, held_out, options, report)
    finishing_s = 2 * (time.monotonic() - judging_from_s) + 10

    torch.manual_seed(_RECIPE.seed)
    team = Team(torch.device(choose_device(options.device)))
    child = offspring(parent_network, card)
    objective = BranchObjective(child, card, card.labels_of(tuple(taught)), len(parent.card.classes))
    with_rejections = replace(card, classes=(*card.classes, ObjectClass(REJECTED)))
    crops = Crops([*map(for_crops, samples)], with_rejections, _RECIPE.crops, team.device)
    crops.batch(0)  # decodes the imagery, which is not training time
    training_s = max(limit.left_s() - finishing_s, _MIN_TRAINING_SHARE * limit.seconds)
    fitted = fit(objective, crops, replace(_RECIPE, minutes=training_s / 60), team, report)
    objective.graft(fitted.network, child)

    boxes = sum(len(sample.boxes) for sample in samples)
    story = f"Retrained as {card.name} on {boxes:,} labels of {', '.join(taught)}, for {fitted.steps:,} steps."
    card = replace(card, training=f"{card.training} {story}".strip())
    report.progress("Writing the model", 0, 1)
    with staged(output) as folder:
        model = write_model(child, card, folder, samples, parent, retrained=list(objective.network))
        new = evaluate(model, held_out, options, report)
        write_card(replace(card, scores=new.scores()), folder / CARD)
    return compare(old, new, taught)


def _affordable(held_out: list[Sample], seconds: float, report: Reporter) -> list[Sample]:
    """Return as many held-out samples, taken at random, as there is time to search twice."""
    pixels, chosen = max(_MIN_JUDGED_PIXELS, _JUDGED_PIXELS_A_SECOND * seconds), []
    for sample in random.Random(0).sample(held_out, len(held_out)):  # nosec B311
        if pixels <= 0:
            report.note(f"There is time to compare the models on {len(chosen)} of {len(held_out)} held-out images.")
            break
        chosen.append(sample)
        pixels -= sample.footprint().area
    return chosen

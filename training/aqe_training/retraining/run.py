"""One retraining, from labelled data to a model folder and a verdict."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from aqe_engine.devices import choose_device
from aqe_engine.models.card import write_card
from aqe_engine.models.folder import CARD, Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.evaluation import evaluate
from aqe_training.fitting.destination import refuse_existing_model
from aqe_training.fitting.finish import write_model
from aqe_training.retraining.budget import Budget, slowness
from aqe_training.retraining.lessons import count_decisions, split
from aqe_training.retraining.offspring import load_parent, offspring
from aqe_training.retraining.syllabus import child_card, taught_classes
from aqe_training.retraining.teaching import Course, teach
from aqe_training.retraining.time_limit import TimeLimit
from aqe_training.retraining.verdict import Comparison, compare
from aqe_training.sample import LabelSet


def retrain(
    sets: Sequence[LabelSet], parent: Model, output: Path, limit: TimeLimit, options: Options, report: Reporter
) -> Comparison:
    """Write the retrained model to `output`, whatever the verdict, and compare it with its parent."""
    parent_network = load_parent(parent)
    samples, held_out = split(sets, parent)
    taught = taught_classes(samples, parent.card, report)
    card = child_card(output.resolve().name, parent, taught, samples)
    decisions = count_decisions(samples)
    report.note(f"Learning {', '.join(taught)} from {decisions:,} labelled or rejected boxes.")

    torch.manual_seed(0)
    child, course = offspring(parent_network, card), Course(card, len(parent.card.classes), taught, samples)
    budget = Budget(limit, slowness(child))
    held_out, searching_from_s = budget.judged(held_out, report), time.monotonic()
    old = evaluate(parent, held_out, options, report)
    budget.searching_s = time.monotonic() - searching_from_s

    report.progress("Preparing", 0, 1)
    steps = teach(child, course, budget, torch.device(choose_device(options.device)), report)

    story = f"Retrained as {card.name} on {decisions:,} decisions about {', '.join(taught)}, in {steps:,} steps."
    card = replace(card, training=f"{card.training} {story}".strip())
    with staged(output) as folder:
        model = write_model(child, card, folder, samples, report, parent, retrained=course.branches())
        new = evaluate(model, held_out, options, report)
        write_card(replace(card, scores=new.scores()), folder / CARD)
        refuse_existing_model(output)  # another run may have taken the name meanwhile
    return compare(old, new, taught)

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
from aqe_training.output.card import scored_on
from aqe_training.output.destination import refuse_existing_model
from aqe_training.output.folder import copy_second_look, write_model
from aqe_training.quantisation.inheritance import Inheritance
from aqe_training.retraining.child import child_card, child_network, classes_to_train, load_parent
from aqe_training.retraining.deadline import Budget, Deadline
from aqe_training.retraining.fine_tuning import branches_to_train, fine_tune
from aqe_training.retraining.samples import count_decisions, split, subsample
from aqe_training.retraining.verdict import Comparison, compare
from aqe_training.sample import LabelSet, measured


def retrain(
    sets: Sequence[LabelSet], parent: Model, output: Path, deadline: Deadline, options: Options, report: Reporter
) -> Comparison:
    """Write the retrained model to `output`, whatever the verdict, and compare it with its parent."""
    parent_network = load_parent(parent)
    samples, held_out = split(sets)
    samples = measured(samples)
    names = classes_to_train(samples, parent.card, report)
    card = child_card(output.resolve().name, parent, names, samples)
    branches = branches_to_train(card, parent.card, names, samples)
    inheritance = Inheritance(parent, [each.name for each in branches]) if parent.onnx("int8").exists() else None
    decisions = count_decisions(samples)
    report.note(f"Learning {', '.join(names)} from {decisions:,} labelled or rejected boxes.")
    for each in card.classes[len(parent.card.classes) :]:
        if each.gsd_m:
            report.note(
                f"{each.name} is learnt, and will be looked for, at {each.gsd_m[0]} to {each.gsd_m[1]} m a pixel."
            )

    compared = subsample(held_out, deadline.compared_pixels)
    if len(compared) < len(held_out):
        report.note(f"There is time to compare the models on {len(compared)} of {len(held_out)} held-out images.")
    started_s = time.monotonic()
    old = evaluate(parent, compared, options, report)
    budget = Budget(deadline, len(branches), evaluation_s=time.monotonic() - started_s)

    report.progress("Preparing", 0, 1)
    torch.manual_seed(0)
    child = child_network(parent_network, card)
    steps = fine_tune(child, branches, budget, torch.device(choose_device(options.device)), report)

    history = f"Retrained from {parent.card.name} on {decisions:,} decisions about {', '.join(names)}"
    card = replace(card, training=f"{history}, in {steps:,} steps.")
    learnt_from = [sample for branch in branches for sample in branch.samples]
    with staged(output) as folder:
        copy_second_look(parent, folder)
        model = write_model(child, card, folder, learnt_from, report, inheritance)
        new = evaluate(model, compared, options, report)
        card = replace(model.card, scores=new.scores(), scored_on=scored_on(new, "the data that it was retrained on"))
        write_card(card, folder / CARD)
        refuse_existing_model(output)  # another run may have taken the name meanwhile
    return compare(old, new, names)

"""One retraining, from labelled data to a model folder and a verdict."""

import functools
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from aqe_engine.devices import require_torch
from aqe_engine.geometry.boxes import Array
from aqe_engine.inference.memory import read_examples
from aqe_engine.inference.second_look import look_lender
from aqe_engine.models.card import Card, write_card
from aqe_engine.models.folder import CARD, LOOK_GRAPH, LOOK_WEIGHTS, MEMORY, Model, open_model, record_digests
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_training.evaluation import evaluate
from aqe_training.output.card import scored_on
from aqe_training.output.destination import refuse_existing_model
from aqe_training.retraining.child import child_card, classes_to_fine_tune, classes_to_train
from aqe_training.retraining.deadline import Deadline
from aqe_training.retraining.examples import find_examples, joined, thinned
from aqe_training.retraining.samples import count_decisions, split, subsample
from aqe_training.retraining.verdict import Comparison, compare
from aqe_training.sample import LabelSet, measured


def retrain(
    sets: Sequence[LabelSet], parent: Model, output: Path, deadline: Deadline, options: Options, report: Reporter
) -> Comparison:
    """Write the retrained model to `output`, whatever the verdict, and compare it with its parent."""
    samples, held_out = split(sets)
    samples = measured(samples)
    names = classes_to_train(samples, parent.card, report)
    round_classes = [name for each in sets for name in each.round_classes]
    card = child_card(output.resolve().name, parent, names, samples, round_classes)
    tuned = classes_to_fine_tune(card, parent.card, samples)
    if tuned:
        require_torch(f"Learning the class {tuned[0]!r}")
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
    remembered = subsample(samples, deadline.remembered_pixels)
    if len(remembered) < len(samples):
        report.note(f"There is time to remember the mistakes in {len(remembered)} of {len(samples)} images.")
    # Once the verdict is in, the places that were held out of a review are learnt from too.
    declared = {sample for each in sets for sample in each.val}
    afterwards = [sample for sample in compared if sample not in declared]
    started_s = time.monotonic()
    old = evaluate(parent, compared, options, report)
    pace_s = (time.monotonic() - started_s) / max(1, sum(sample.footprint().area for sample in compared))
    searching_s = pace_s * sum(sample.footprint().area for sample in (*compared, *remembered, *afterwards))

    history = f"Retrained from {parent.card.name} on {decisions:,} decisions about {', '.join(names)}"
    with staged(output) as folder:
        _copy_files(look_lender(parent), (LOOK_WEIGHTS, LOOK_GRAPH), folder)
        if tuned:
            from aqe_training.retraining.fine_tuning import write_fine_tuned

            steps = write_fine_tuned(parent, card, tuned, samples, folder, deadline, searching_s, options, report)
            history += f", in {steps:,} steps"
        else:
            _copy_files(parent, [path.name for path in parent.network_files()], folder)
        write_card(replace(card, training=f"{history}.", sha256={}), folder / CARD)

        model = open_model(folder)
        inherited = _inherited(parent, card, tuned)
        examples = find_examples(model, remembered, names, options, report)
        model = _remembering(model, inherited, examples)
        new = evaluate(model, compared, options, report)
        examples += find_examples(model, afterwards, names, options, report)
        model = _remembering(model, inherited, examples)
        card = replace(model.card, scores=new.scores(), scored_on=scored_on(new, "the data that it was retrained on"))
        write_card(card, folder / CARD)
        refuse_existing_model(output)  # another run may have taken the name meanwhile
    return compare(old, new, names)


def _copy_files(model: Model, names: Sequence[str], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in names:
        model.check_digest(model.folder / name)
        shutil.copyfile(model.folder / name, folder / name)


def _inherited(parent: Model, card: Card, tuned: Sequence[str]) -> list[Array]:
    """Return the parent's examples, less those of the classes whose boxes and scores have changed."""
    if not parent.card.remembered:
        return []
    examples = read_examples(parent)
    return [examples[~np.isin(examples["label"], card.labels_of(tuple(tuned)))]]


def _remembering(model: Model, inherited: list[Array], found: list[Array]) -> Model:
    """Write examples into a model's folder, in place of any there."""
    sets = [thinned(np.concatenate(parts), model.card) for parts in (inherited, found) if parts]
    if sum(map(len, sets)):
        examples = functools.reduce(joined, sets)
        np.save(model.folder / MEMORY, examples)
        names = tuple(model.card.names[label] for label in np.unique(examples["label"]))
        model = Model(model.folder, replace(model.card, remembered=names))
    return record_digests(model)

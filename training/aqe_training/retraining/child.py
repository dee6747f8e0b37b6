"""The model that a retraining makes: which classes it corrects and adds, and its card."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.errors import AqeError
from aqe_engine.inference.second_look import look_lender, with_second_look
from aqe_engine.models.card import Card, ObjectClass, Parent
from aqe_engine.models.folder import Model
from aqe_engine.reporting import Reporter
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.output.card import learnt_gsd_m, length_limits_m, widen_limits
from aqe_training.sample import Sample

MIN_BOXES_AGAIN = 100
_WARINESS = 4.0  # a new class has seen only the user's imagery, and would take much else for one of its own
_SHARED_SPREAD = 1.5  # new classes whose resolutions differ by less share a branch, and with it one search


def classes_to_train(samples: Sequence[Sample], parent: Card, report: Reporter) -> list[str]:
    """Return the classes that the samples have a box or a rejection of, in the parent's spelling where it has one.

    A class that was only looked for and never met is not among them: all that it could learn is to vanish.
    """
    boxed = [name for sample in samples for name in sample.names.tolist()]
    rejected = [name for sample in samples for each in sample.rejected for name in each.classes]
    known = set(map(class_key, parent.names))
    decided = [*boxed, *(name for name in rejected if class_key(name) in known)]
    checked = {class_key(name) for sample in samples for each in sample.checked for name in each.classes}
    names = sorted(set(Vocabulary([*parent.names, *decided]).spelt(decided).tolist()))
    unbounded = [name for name in names if class_key(name) not in known | checked]
    if unbounded:
        problem = (
            f"No ground is checked for the new class {unbounded[0]!r}, so nothing shows what it is not. "
            "Label all of it in some cells, and mark those as checked."
        )
        if unbounded == names:
            raise AqeError(problem)
        report.warning(f"{problem} Left out this time: {', '.join(unbounded)}.")
    return [name for name in names if name not in unbounded]


def child_card(
    name: str, parent: Model, trained: Sequence[str], samples: Sequence[Sample], round_classes: Sequence[str] = ()
) -> Card:
    """Return the parent's card with the classes and branches that `trained` needs. Its terms are inherited."""
    card = parent.card
    architecture = parent.card.architecture
    groups = _by_resolution(
        ObjectClass(
            each,
            round=class_key(each) in map(class_key, round_classes),
            length_m=length_limits_m(samples, each),
            gsd_m=learnt_gsd_m(samples, each, card.gsd_m),
            wariness=_WARINESS,
        )
        for each in trained
        if each not in card.names
    )
    new = [each for group in groups for each in group]
    added = (*architecture.added, *map(len, groups))
    return replace(
        with_second_look(card, look_lender(parent).card),
        name=name,
        description=f"{card.name}, retrained on {', '.join(trained)}",
        classes=(*(widen_limits(each, samples) for each in card.classes), *new),
        architecture=replace(architecture, added=added),
        training="",
        remembered=(),
        scores={},
        scored_on="",
        parent=Parent(card.name, parent.hash),
    )


def _by_resolution(classes: Iterable[ObjectClass]) -> list[list[ObjectClass]]:
    """Return the classes of each new branch. They all take the range of the finest among them."""

    def coarsest_m(each: ObjectClass) -> float:
        return each.gsd_m[1] if each.gsd_m else 0

    groups: list[list[ObjectClass]] = []
    for each in sorted(classes, key=coarsest_m):
        if groups and coarsest_m(each) <= _SHARED_SPREAD * coarsest_m(groups[-1][0]):
            groups[-1].append(replace(each, gsd_m=groups[-1][0].gsd_m))
        else:
            groups.append([each])
    return groups


def classes_to_fine_tune(card: Card, parent: Card, samples: Sequence[Sample]) -> list[str]:
    """Return the classes whose branches are trained: the new ones, and earlier added ones that have many more labels.

    Classes that share a branch are trained together or not at all, as those left out would be forgotten.
    """
    new = card.names[len(parent.classes) :]
    if new and (parent.imported or parent.architecture.host != "dense"):
        raise AqeError(
            f"The model {parent.name} cannot learn the new class {new[0]!r}: only the default, dense network takes "
            "more classes. Start from another model, or train one whole."
        )
    counts = Counter(class_key(name) for sample in samples for name in sample.names.tolist())
    checked = {class_key(name) for sample in samples for each in sample.checked for name in each.classes}
    again = []
    end = len(parent.classes)
    for size in reversed(parent.architecture.added):
        branch = parent.names[end - size : end]
        end -= size
        if all(counts[key] >= MIN_BOXES_AGAIN and key in checked for key in map(class_key, branch)):
            again += branch
    return again + new

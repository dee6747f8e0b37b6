"""What a retraining teaches: which of the parent's classes are corrected, and which classes are new."""

from collections.abc import Sequence

from msgspec.structs import replace

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, ObjectClass, Parent, class_key
from aqe_engine.models.folder import Model
from aqe_engine.reporting import Reporter
from aqe_training.fitting.description import admitting, length_limits_m
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.sample import Sample


def taught_classes(samples: Sequence[Sample], parent: Card, report: Reporter) -> list[str]:
    """Return the classes that the samples have a box or a rejection of, in the parent's spelling where it has one.

    A class that was only looked for and never met is not among them: all that it could be taught is to vanish.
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


def child_card(name: str, parent: Model, taught: Sequence[str], samples: Sequence[Sample]) -> Card:
    """Return the parent's card with the classes and branches that `taught` needs. Its terms are inherited."""
    card, architecture = parent.card, parent.card.architecture
    new = [ObjectClass(each, length_m=length_limits_m(samples, each)) for each in taught if each not in card.names]
    original = card.names[: len(card.names) - sum(architecture.added)]
    corrected = {*architecture.corrected, *(label for label, each in enumerate(original) if each in taught)}
    added = (*architecture.added, len(new)) if new else architecture.added
    return replace(
        card,
        name=name,
        description=f"{card.name}, retrained on {', '.join(taught)}",
        classes=(*(admitting(each, samples) for each in card.classes), *new),
        architecture=replace(architecture, corrected=tuple(sorted(corrected)), added=added),
        scores={},
        parent=Parent(card.name, parent.hash),
    )

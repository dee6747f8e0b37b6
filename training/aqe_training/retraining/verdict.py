"""Old against new on held-out data, in plain words."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from aqe_contract.classes import class_key
from aqe_training.evaluation import Evaluation
from aqe_training.evaluation.matching import FALSE, HIT

MIN_EVIDENCE = 20
_MIN_MARGIN_AP = 1.0


class ClassChange(NamedTuple):
    """AP is None for a class without a held-out label, and for a model without the class."""

    name: str
    labels: int
    old_ap50: float | None
    new_ap50: float | None


class Comparison(NamedTuple):
    verdict: Literal["better", "not better", "too few labels"]
    summary: str
    classes: list[ClassChange]


def compare(old: Evaluation, new: Evaluation, trained: Sequence[str]) -> Comparison:
    """The new model is better if it gains beyond chance on the classes `trained`, and none loses beyond chance.

    AP says nothing of a class that has only rejections, so a fall in false and missed boxes counts as a gain too.
    """
    classes = [_change(old, new, name) for name in trained]
    labels = sum(each.labels for each in classes)
    before = _mistakes(old, trained)
    after = _mistakes(new, trained)
    if max(labels, before) < MIN_EVIDENCE:
        summary = (
            f"The held-out places have {labels} labels of the classes taught, and it takes {MIN_EVIDENCE} to tell "
            "two models apart. Review more ground, in several places."
        )
        return Comparison("too few labels", summary, classes)

    scored = [each for each in classes if each.labels]
    old_ap = sum(each.labels * (each.old_ap50 or 0) for each in scored) / max(labels, 1)
    new_ap = sum(each.labels * (each.new_ap50 or 0) for each in scored) / max(labels, 1)
    worse = [each.name for each in scored if (each.old_ap50 or 0) - (each.new_ap50 or 0) > 2 * _chance_ap(each.labels)]
    ap_gain = (new_ap - old_ap) / _chance_ap(max(labels, 1))
    has_fewer_mistakes = before - after > 2 * math.sqrt(before + after)
    has_more_mistakes = after - before > 2 * math.sqrt(before + after)
    has_gained = (ap_gain > 1 and not has_more_mistakes) or (has_fewer_mistakes and ap_gain > -1)

    summary = f"On held-out places, false and missed boxes went from {before} to {after}"
    if labels:
        # The test above weights classes by their labels, which is steadier. What is quoted is the card's figure.
        old_map, new_map = (each.scores()["mAP50"] for each in (old, new))
        summary += f", and mAP50 from {old_map:.1f} to {new_map:.1f} over {len(new.targets)} labels"
    summary += "."
    if worse:
        summary += f" It got worse at {', '.join(worse)}."
    elif not has_gained:
        summary += " That is no clear gain."
    return Comparison("better" if has_gained and not worse else "not better", summary, classes)


def _chance_ap(labels: int) -> float:
    """Return the largest standard error that a percentage of so many labels can have."""
    return max(_MIN_MARGIN_AP, 50 / math.sqrt(labels))


def _change(old: Evaluation, new: Evaluation, name: str) -> ClassChange:
    if name not in new.per_class:
        return ClassChange(name, 0, None, None)
    old_ap50 = round(old.per_class[name].ap50, 1) if name in old.card.names else None
    return ClassChange(name, new.per_class[name].labels, old_ap50, round(new.per_class[name].ap50, 1))


def _mistakes(evaluation: Evaluation, names: Sequence[str]) -> int:
    """Count the false boxes that a user would see, and the labels that no shown box hits."""
    keys = set(map(class_key, names))
    labels = [label for label, name in enumerate(evaluation.classes) if class_key(name) in keys]
    is_named = np.isin(evaluation.shown["label"], labels)
    shown = evaluation.shown["at50"][is_named]
    return int((shown == FALSE).sum() + np.isin(evaluation.targets["label"], labels).sum() - (shown == HIT).sum())

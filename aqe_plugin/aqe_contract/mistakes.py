"""How many mistakes are likely among undecided boxes, and which of those boxes to look at first."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .learning import NO_CLASS, Array, Evidence, Likeness, evenly

EVEN_CHANCE = 0.5
WORTH_A_LOOK = 0.1
"""Under this chance of a mistake, it takes over ten decisions to mend one."""

_CHOICES = 300  # of the most doubtful boxes, which are put in order for variety
_NEIGHBOURS = 1000  # of them, which count as gaining from a decision on their like


class Mistakes(NamedTuple):
    """Expected numbers: of false boxes shown, real ones not shown, and real ones shown over 10° off."""

    false: float
    missed: float
    turned: float


def expected_mistakes(confidences: Array, turned_chances: Array, is_shown: Array) -> Mistakes:
    shown = confidences * is_shown
    chances = (is_shown - shown, confidences - shown, shown * turned_chances)
    return Mistakes(*(float(each.sum()) for each in chances))


def mistake_chances(confidences: Array, turned_chances: Array) -> Array:
    """Return the chance that each box is a mistake even once it is kept or dropped by its confidence."""
    return np.where(confidences >= EVEN_CHANCE, 1 - confidences + confidences * turned_chances, confidences)


def with_variety(evidence: Evidence, rows: Array, chances: Array, ahead: Array) -> Array:
    """Return `rows`, which come by falling `chances` of a mistake, with the first ones in a more telling order.

    A box moves up if many doubtful ones look like it. It moves down if it looks like one that is decided, that comes
    before it, or that is among those `ahead` of all these.
    """
    count = int((chances[:_CHOICES] >= WORTH_A_LOOK).sum())
    choices = rows[:count]
    neighbours = rows[:_NEIGHBOURS]
    gains = chances[:count].astype(float)
    alike = np.zeros((count, count))
    for label in set(evidence.labels[choices].tolist()) - {NO_CLASS}:
        members = evidence.members(label)
        likeness = Likeness(evidence, members)
        own = np.flatnonzero(evidence.labels[choices] == label)
        near = np.flatnonzero(evidence.labels[neighbours] == label)
        decided = evenly(members[np.isfinite(evidence.outcomes[members])])
        seen = np.concatenate([decided, ahead[evidence.labels[ahead] == label]])
        gains[own] *= np.sqrt(likeness.among(choices[own], neighbours[near]) ** 2 @ chances[near])
        gains[own] *= 1 - likeness.among(choices[own], seen).max(1, initial=0).clip(0, 1)
        alike[np.ix_(own, own)] = likeness.among(choices[own], choices[own]).clip(0, 1)

    # Of a box that has not been described, nothing is known to be alike but itself.
    is_unknown = evidence.labels[choices] == NO_CLASS
    gains[is_unknown] *= np.sqrt(gains[is_unknown])
    waiting = np.arange(count)
    order = []
    while len(waiting):
        best = waiting[gains[waiting].argmax()]
        order.append(best)
        gains *= 1 - alike[best]
        waiting = waiting[waiting != best]
    return np.concatenate([choices[order], rows[count:]])

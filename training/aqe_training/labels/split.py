"""Holding samples out by place."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from aqe_training.sample import Sample


def hold_out(samples: Sequence[Sample], share: float = 0.2, seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Return samples for training and for validation, which gets whole places and about `share` of each class.

    A class keeps at least half of its boxes for training, so with a single place nothing is held out.
    """
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        # Empty ground is shared out like one more class.
        counts[sample.place].update(sample.names[~sample.difficult].tolist() or [""])
    totals, held = sum(counts.values(), Counter[str]()), Counter[str]()
    places = sorted(counts)
    random.Random(seed).shuffle(places)  # nosec B311

    def misfit(name: str, count: int) -> float:
        return (count / totals[name] - share) ** 2

    affordable, chosen = [], set()
    for place in places:
        if all(held[name] + count <= max(share, 0.5) * totals[name] for name, count in counts[place].items()):
            affordable.append(place)
            if sum(misfit(n, held[n] + count) - misfit(n, held[n]) for n, count in counts[place].items()) < 0:
                chosen.add(place)
                held += counts[place]
    if share and not chosen and affordable:
        chosen.add(min(affordable, key=lambda place: counts[place].total()))
    return [each for each in samples if each.place not in chosen], [each for each in samples if each.place in chosen]

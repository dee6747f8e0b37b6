"""The examples that a retrained model remembers: its boxes on the user's imagery, and what the labels say of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_contract.confidence import confidence
from aqe_engine.geometry.boxes import CENTRE, DETECTION, SIDES, THETA, Array, scaled
from aqe_engine.imagery.chips import cut_chips
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.memory import NO_FRONT, example_type
from aqe_engine.inference.plan import gsd_for_class
from aqe_engine.inference.second_look import LEAST_RECALLED, Refiner, long_side_first
from aqe_engine.models.card import Card
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_training.evaluation.matching import HIT, IGNORED, match
from aqe_training.evaluation.search import open_searched, search_samples
from aqe_training.sample import Sample

MOST_A_CLASS = 1200
_SAME_COSINE = 0.995
_LEAST_SURPRISE = 0.05  # so that plain cases are drawn too


def find_examples(
    model: Model, samples: Sequence[Sample], names: Sequence[str], options: Options, report: Reporter
) -> list[Array]:
    """Return, in parts, the detector's boxes of some classes that the samples' labels say something of."""
    first_look = replace(options, classes=tuple(names), second_look=False, candidate_score=LEAST_RECALLED)
    labels = defaultdict(lambda: len(model.card.classes), {class_key(n): i for i, n in enumerate(model.card.names)})
    examples: list[Array] = []
    for sample, found in zip(samples, search_samples(model, samples, first_look, report), strict=True):
        found = found[found["score"] >= LEAST_RECALLED]
        found["box"] = long_side_first(found["box"])
        outcomes, _ = match(sample, found, labels)
        outcomes = outcomes[outcomes["at30"] != IGNORED]
        for own, scene, scale in _by_grid(outcomes, sample, model, options):
            refiner = Refiner(model, "cpu", gsd_m=scene.view.gsd_m)
            with scene:
                examples += _examples(own, refiner, scene, sample.window[:2], scale)
    return examples


def _by_grid(outcomes: Array, sample: Sample, model: Model, options: Options) -> Iterator[tuple[Array, Scene, Array]]:
    """Yield each class's outcomes, the grid on which it is looked for, and the scale from the sample's to that."""
    if not len(outcomes):
        return
    scene, labelled = open_searched(sample, model, options, "cpu")
    for label in np.unique(outcomes["label"]).tolist():
        grid = scene.at(gsd_for_class(model.card, label, scene.native_m, is_picture=not scene.crs))
        yield outcomes[outcomes["label"] == label], grid, labelled.scale_to(grid)


def _examples(outcomes: Array, refiner: Refiner, scene: Scene, origin: Sequence[int], scale: Array) -> Iterator[Array]:
    """Yield the boxes as they lie, and then turned half round, as another of their kind may lie."""
    found = np.zeros(len(outcomes), DETECTION)
    for field in ("label", "box", "score", "sigma_rad"):
        found[field] = outcomes[field]
    boxes = found["box"]
    boxes[:, CENTRE] += origin
    boxes[:] = scaled(boxes, scale)
    chips = cut_chips(scene, boxes)
    truths = outcomes["truth"]
    quarters = np.round((truths[:, THETA] - boxes[:, THETA]) / (np.pi / 2))
    for half_turns in (0, 1):
        opinions = refiner.look(np.rot90(chips, 2 * half_turns, (1, 2)).copy(), boxes[:, SIDES])
        examples = np.zeros(len(found), example_type(opinions["features"].shape[1]))
        examples["label"] = found["label"]
        examples["score"] = refiner.joint_scores(found, opinions)
        examples["fronts"] = opinions["fronts"]
        examples["sides_px"] = boxes[:, SIDES]
        examples["features"] = opinions["features"]
        examples["is_real"] = outcomes["at30"] == HIT
        examples["front"] = np.where(outcomes["truth_has_front"], (quarters + 2 * half_turns) % 4, NO_FRONT)
        examples["count"] = 1
        yield examples


def joined(earlier: Array, later: Array) -> Array:
    """Return both sets of examples. Of a box that is in both, only the later decision counts."""
    old, new = (each["features"].astype(np.float32) for each in (earlier, later))
    cosines = (old @ new.T) / np.outer(np.linalg.norm(old, axis=1), np.linalg.norm(new, axis=1)).clip(1e-9)
    is_same = (cosines > _SAME_COSINE) & (earlier["label"][:, None] == later["label"])
    return np.concatenate([earlier[~is_same.any(1)], later])


def thinned(examples: Array, card: Card) -> Array:
    """Return at most about `MOST_A_CLASS` examples of each class.

    The model's mistakes are kept first. Each example that is drawn stands for those like it that were not.
    """
    examples = examples.copy()
    slopes, offsets = np.array([each.confidence for each in card.classes])[examples["label"]].T
    surprise = np.abs(examples["is_real"] - confidence(examples["score"], slopes, offsets)) + _LEAST_SURPRISE
    chances = np.ones(len(examples))
    for label in np.unique(examples["label"]):
        is_own = examples["label"] == label
        if is_own.sum() > MOST_A_CLASS:
            chances[is_own] = np.minimum(1, MOST_A_CLASS * surprise[is_own] / surprise[is_own].sum())
    examples["count"] /= chances
    return examples[np.random.default_rng(0).random(len(examples)) < chances]

"""Measuring a model against labels."""

from collections.abc import Sequence

from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_training.evaluation.figures import ClassFigures, Evaluation, score
from aqe_training.evaluation.search import search_samples
from aqe_training.sample import Sample

__all__ = ["ClassFigures", "Evaluation", "evaluate", "score"]


def evaluate(model: Model, samples: Sequence[Sample], options: Options, report: Reporter) -> Evaluation:
    """Detect as `aqe detect` would, and score the boxes. Those under `options.min_score` count towards AP only."""
    return score(samples, search_samples(model, samples, options, report), model.card, options.min_score)

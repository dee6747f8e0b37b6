"""An evaluation as one HTML file that needs no network."""

import math
from importlib import resources

import jinja2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_training.evaluation.figures import ONE_SIGMA, Evaluation, angle_errors_deg
from aqe_training.evaluation.matching import HIT
from aqe_training.evaluation.mistakes import worst_mistakes
from aqe_training.evaluation.tables import class_rows, summary_lines

_CURVE_POINTS = 200
_MAX_SIGMAS = 3
_HITS_A_BIN = 30
_MAX_BINS = 10


def render_report(evaluation: Evaluation, data_name: str) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["svg_points"] = _svg_points
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    hits = evaluation.angled[evaluation.angled["at50"] == HIT]
    return environment.from_string(template).render(
        card=evaluation.card,
        data_name=data_name,
        images=len(evaluation.samples),
        labels=len(evaluation.targets),
        scores=evaluation.scores(),
        rows=class_rows(evaluation),
        notes=summary_lines(evaluation),
        curves={
            name: (figures, *(_precision_recall(*evaluation.curve(name, field)) for field in ("at50", "at75")))
            for name, figures in evaluation.per_class.items()
        },
        calibration=_calibration(hits) if len(hits) >= _HITS_A_BIN and np.isfinite(hits["sigma_rad"]).all() else None,
        mistakes=worst_mistakes(evaluation),
    )


def _precision_recall(recall: Array, precision: Array) -> Array:
    """Return the curve as steps, in percent of a plot's sides, ending on the axis."""
    if not len(recall):
        return np.zeros((0, 2))
    kept = np.unique(np.linspace(0, len(recall) - 1, _CURVE_POINTS).astype(int))
    return 100 * np.column_stack([[0, *recall[kept].repeat(2)], [*precision[kept].repeat(2), 0]])


def _calibration(hits: Array) -> dict[str, object]:
    errors_deg = angle_errors_deg(hits)
    sigmas_deg = np.degrees(hits["sigma_rad"])
    steps = np.linspace(0, _MAX_SIGMAS, 61)
    within = np.searchsorted(np.sort(errors_deg / sigmas_deg), steps) / len(hits)
    gaussian = [math.erf(step / math.sqrt(2)) for step in steps]
    bins = np.array_split(np.argsort(sigmas_deg), min(len(hits) // _HITS_A_BIN, _MAX_BINS))
    spread = np.array([(np.median(sigmas_deg[each]), np.quantile(errors_deg[each], ONE_SIGMA)) for each in bins])
    limit_deg = 2 * math.ceil(spread.max() / 2 + 0.01)
    return {
        "measured": 100 * np.column_stack([steps / _MAX_SIGMAS, within]),
        "gaussian": 100 * np.column_stack([steps / _MAX_SIGMAS, gaussian]),
        "max_sigmas": _MAX_SIGMAS,
        "spread": 100 * spread / limit_deg,
        "limit_deg": limit_deg,
    }


def _svg_points(points: Array) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)

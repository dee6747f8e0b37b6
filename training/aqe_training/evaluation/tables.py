"""An evaluation in words, for the terminal and the report alike."""

from aqe_training.evaluation.figures import GROSS_ERROR_DEG, Evaluation

_COLUMNS = {  # a heading, the field of a class's figures, and the overall score
    "AP50": ("ap50", "mAP50"),
    "AP75": ("ap75", "mAP75"),
    "AP50 all-pt": ("ap50_all_point", "mAP50_all_point"),
    "AP75 all-pt": ("ap75_all_point", "mAP75_all_point"),
    "Precision": ("precision", "precision"),
    "Recall": ("recall", "recall"),
    "F1": ("f1", "f1"),
    "Angle error": ("median_angle_error_deg", "median_angle_error_deg"),
    "In 1 sigma": ("within_1_sigma_pct", "within_1_sigma_pct"),
}
_FRONT_COLUMNS = {
    "Front right": ("front_right_pct", "front_right_pct"),
    "Heading given": ("heading_given_pct", "heading_given_pct"),
    "Heading right": ("heading_right_pct", "heading_right_pct"),
}


def class_rows(evaluation: Evaluation) -> list[list[str]]:
    """Return the headings, a row for each class, and one for all."""
    scores = evaluation.scores()
    columns = _COLUMNS | _FRONT_COLUMNS if "front_right_pct" in scores else _COLUMNS
    rows = [["Class", "Labels", *columns]]
    for name, figures in evaluation.per_class.items():
        rows.append([name, str(figures.labels), *(_cell(getattr(figures, field)) for field, _ in columns.values())])
    rows.append(["All", str(len(evaluation.targets)), *(_cell(scores.get(key)) for _, key in columns.values())])
    return rows


def summary_lines(evaluation: Evaluation) -> list[str]:
    scores = evaluation.scores()
    lines = [
        "AP is VOC07's 11-point form, and all-pt the all-point one. The angle error is the median, in degrees.",
        f"From precision on, figures are of boxes that score {evaluation.min_score:g} or more.",
    ]
    if "within_1_sigma_pct" in scores:
        lines.append(
            f"{scores['within_1_sigma_pct']:.0f} % of angle errors are within 1 sigma and "
            f"{scores['within_2_sigma_pct']:.0f} % within 2 (ideally 68 and 95); "
            f"{scores['gross_angle_errors_pct']:.1f} % are over {GROSS_ERROR_DEG} degrees."
        )
    if "gross_caught_in_worst_fifth_by_sigma_pct" in scores:
        by_sigma, by_score = (scores[f"gross_caught_in_worst_fifth_by_{order}_pct"] for order in ("sigma", "score"))
        lines.append(
            f"The fifth of boxes with the largest sigma holds {by_sigma:.0f} % of those, "
            f"and the fifth with the lowest score {by_score:.0f} %."
        )
    if "front_right_pct" in scores:
        lines.append(
            "Fronts are of the true boxes whose labels have one. "
            f"A heading is given where the model is at least {100 * evaluation.card.sure_front:g} % sure."
        )
    return lines


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"

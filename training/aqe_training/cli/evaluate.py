"""`aqe evaluate`."""

from pathlib import Path
from typing import Any

import click

from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, device_option, model_option, overwrite_option, precision_option
from aqe_engine.errors import AqeError
from aqe_engine.options import MIN_SCORE, parse_options
from aqe_engine.process import import_without_pandas
from aqe_engine.staging import staged
from aqe_training.cli.parameters import class_field_option, raster_option


@click.command()
@click.argument("data", type=PATH)
@model_option
@click.option("--report", type=PATH, metavar="HTML", help="Also write curves and mistakes.")
@click.option(
    "--protocol",
    type=click.Choice(["voc", "icdar2015"]),
    default="voc",
    show_default=True,
    help="voc: AP, as for DOTA and HRSC2016. icdar2015: precision, recall and F-measure by that benchmark's rules.",
)
@click.option("--min-score", type=float, default=MIN_SCORE, show_default=True, help="For all figures but AP.")
@click.option("--thorough", is_flag=True, help="Search as `aqe detect --thorough` does.")
@device_option
@precision_option
@raster_option
@class_field_option
@overwrite_option
@with_console
def evaluate(
    console: Console,
    data: Path,
    report: Path | None,
    protocol: str,
    rasters: tuple[str, ...],
    class_field: str | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Score a model on a review or a labelled folder: on its validation split, if it has one."""
    import_without_pandas()
    from aqe_contract.classes import class_key
    from aqe_engine.devices import choose_device
    from aqe_engine.models.catalogue import find_model
    from aqe_engine.outputs.protection import check_output
    from aqe_training import evaluation
    from aqe_training.evaluation import icdar
    from aqe_training.evaluation.search import search_samples
    from aqe_training.evaluation.tables import class_rows, summary_lines
    from aqe_training.labels import read_labels

    options = parse_options(given)
    model = find_model(options.model, choose_device(options.device))
    if report:
        if protocol != "voc":
            raise AqeError("The report draws the figures of --protocol voc. Leave out --report or --protocol.")
        if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
            raise AqeError(f"The report is a web page, so {report.name} must be a file that ends in .html.")
        check_output(report, overwrite=overwrite)
    labels = read_labels(data, console, rasters, class_field)
    samples = labels.val or labels.train
    if labels.val and labels.train:
        console.note(f"Scoring the validation split: {len(labels.val)} images.")
    counted = {name for sample in samples for name in sample.names[~sample.difficult].tolist()}
    if not counted:
        raise AqeError(f"{data} holds no labelled object to score against. Label some, or accept some in the review.")
    if unknown := sorted(name for name in counted if class_key(name) not in map(class_key, model.card.names)):
        console.warning(f"The model {model.card.name} does not know, and so scores 0 on: {', '.join(unknown)}.")
    if not any(
        area.area > 0.5 * sample.window[2] * sample.window[3] for sample in samples for area, _ in sample.checked
    ):
        console.warning("Little ground is checked, so most missed objects and false boxes cannot count.")

    if protocol == "icdar2015":
        counts = icdar.tally(samples, search_samples(model, samples, options, console), options.min_score)
        console.result(counts.summary(), model=model.card.name, scores=counts.scores(), **counts._asdict())
        return

    result = evaluation.evaluate(model, samples, options, console)
    if report:
        from aqe_training.evaluation.report import render_report

        with staged(report) as page:
            page.write_text(render_report(result, data.resolve().name), encoding="utf-8")
    lines = [
        table(class_rows(result)),
        "",
        *summary_lines(result),
        *([f"The report is in {report}."] if report else []),
    ]
    classes = [{"name": name, **figures._asdict()} for name, figures in result.per_class.items()]
    console.result("\n".join(lines), model=model.card.name, scores=result.scores(), classes=classes, report=report)

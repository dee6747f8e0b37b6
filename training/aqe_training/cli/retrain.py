"""`aqe retrain`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, device_option
from aqe_training.cli.parameters import MINUTES, class_field_option, output_option, raster_option
from aqe_training.output.destination import refuse_existing_model
from aqe_training.retraining.deadline import Deadline

_VERDICTS = {
    "better": "The new model is better.",
    "not better": "The new model is not better.",
    "too few labels": "There are too few labels to tell which model is better.",
}


@click.command()
@click.argument("data", type=PATH, nargs=-1, required=True)
@output_option
@raster_option
@class_field_option
@click.option("--model", metavar="NAME|DIR", help="The model to start from. [default: as for detect]")
@click.option("--minutes", type=MINUTES, default=10, show_default=True, help="The time for the whole command.")
@device_option
@with_console
def retrain(
    console: Console,
    data: tuple[Path, ...],
    output: Path,
    rasters: tuple[str, ...],
    class_field: str | None,
    model: str | None,
    minutes: float,
    device: str,
) -> None:
    """Teach a model from reviews or labelled folders, keeping what it knows, and compare old with new."""
    deadline = Deadline(60 * minutes)

    from aqe_engine.devices import choose_device
    from aqe_engine.models.catalogue import find_model
    from aqe_engine.options import parse_options
    from aqe_training.labels import read_labels

    refuse_existing_model(output)
    parent = find_model(model, choose_device(device))
    sets = [
        read_labels(path, console, rasters, class_field) for path in {path.resolve(): path for path in data}.values()
    ]

    from aqe_training.retraining import run

    verdict, summary, classes = run.retrain(sets, parent, output, deadline, parse_options({"device": device}), console)
    rows = [[("–" if cell is None else cell) for cell in each] for each in classes]
    console.result(
        f"{table([('class', 'labels', 'old AP50', 'new AP50'), *rows])}\n\n{_VERDICTS[verdict]} {summary}\n"
        f"The model is in {output}. Use it with --model, or list it by name with `aqe models add`.",
        output=output,
        verdict=verdict,
        summary=summary,
        classes=[each._asdict() for each in classes],
    )

"""`aqe retrain`."""

from pathlib import Path

import click

from aqe_contract.changes import ADDED, DROPPED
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
@click.option("--differences", type=PATH, metavar="FILE", help="Also write the boxes that changed on reviewed scenes.")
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
    differences: Path | None,
    device: str,
) -> None:
    """Teach a model from reviews or labelled folders, keeping what it knows, and compare old with new."""
    deadline = Deadline(60 * minutes)

    from aqe_engine.devices import choose_device
    from aqe_engine.models.catalogue import find_model
    from aqe_engine.models.folder import open_model
    from aqe_engine.options import parse_options
    from aqe_engine.outputs.protection import check_output
    from aqe_engine.outputs.vectors import driver_for
    from aqe_training.labels import read_labels

    refuse_existing_model(output)
    if differences:
        driver_for(differences)
        check_output(differences, data, overwrite=False)
    parent = find_model(model, choose_device(device))
    sets = [
        read_labels(path, console, rasters, class_field) for path in {path.resolve(): path for path in data}.values()
    ]

    from aqe_training.retraining import run

    options = parse_options({"device": device})
    verdict, summary, classes = run.retrain(sets, parent, output, deadline, options, console)
    counts = None
    if differences:
        from aqe_training.retraining.differences import write_differences

        counts = write_differences(parent, open_model(output), sets, differences, deadline, options, console)
    if counts:
        summary += f" On the reviewed scenes it drops {counts[DROPPED]:,} boxes and adds {counts[ADDED]:,}."
    rows = [[("–" if cell is None else cell) for cell in each] for each in classes]
    console.result(
        f"{table([('class', 'labels', 'old AP50', 'new AP50'), *rows])}\n\n{_VERDICTS[verdict]} {summary}\n"
        f"The model is in {output}. Use it with --model, or list it by name with `aqe models add`.",
        output=output,
        verdict=verdict,
        summary=summary,
        differences=counts,
        classes=[each._asdict() for each in classes],
    )

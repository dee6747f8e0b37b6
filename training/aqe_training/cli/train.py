"""`aqe train`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, device_option
from aqe_training.cli.parameters import (
    MINUTES,
    class_field_option,
    config_option,
    output_option,
    raster_option,
    read_data,
    val_option,
)
from aqe_training.output.destination import refuse_existing_model


@click.command()
@click.argument("data", type=PATH)
@output_option
@val_option
@raster_option
@class_field_option
@config_option("fast")
@click.option("--minutes", type=MINUTES, help="Stop training after this long.")
@device_option
@with_console
def train(
    console: Console,
    data: Path,
    output: Path,
    val: Path | None,
    rasters: tuple[str, ...],
    class_field: str | None,
    config_name: str,
    minutes: float | None,
    device: str,
) -> None:
    """Train a model on labelled data. Run it again to go on after a stop."""
    from msgspec.structs import replace

    from aqe_engine.devices import require_torch
    from aqe_engine.reporting import Silence
    from aqe_training.config import read_config

    require_torch("Training")
    refuse_existing_model(output)
    config = read_config(config_name)
    config = replace(config, minutes=minutes or config.minutes)

    from aqe_training import training
    from aqe_training.fitting.devices import process_group

    with process_group(device) as replica:
        report = Silence() if replica.rank else console
        model = training.train(read_data(data, val, report, rasters, class_field), output, config, replica, report)
    if model:
        scores = table((name, f"{value:.1f}") for name, value in model.card.scores.items())
        console.result(f"{scores}\nThe model is in {output}.".lstrip(), output=output, scores=model.card.scores)

"""`aqe ablate`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH, device_option
from aqe_training.cli.parameters import class_field_option, config_option, raster_option, read_data, val_option
from aqe_training.paper.ablation_rows import TITLES


@click.command()
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, default="ablation", show_default=True, metavar="DIR", help="Keeps the runs.")
@val_option
@raster_option
@class_field_option
@config_option("faster-rcnn")
@click.option(
    "--table", "names", type=click.Choice(list(TITLES)), multiple=True, help="Repeat for several. [default: all]"
)
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True, help="How many runs for each row.")
@click.option("--steps", type=click.IntRange(1), help="Train each run for this many steps, whatever the config says.")
@device_option
@with_console
def ablate(
    console: Console,
    data: Path,
    output: Path,
    val: Path | None,
    rasters: tuple[str, ...],
    class_field: str | None,
    config_name: str,
    names: tuple[str, ...],
    seeds: int,
    steps: int | None,
    device: str,
) -> None:
    """Run the paper's ablation on labelled data. Run it again to go on after a stop, or to add tables or seeds."""
    from msgspec.structs import replace

    from aqe_engine.devices import choose_device, require_torch
    from aqe_training.config import read_config

    require_torch("An ablation")
    config = read_config(config_name)
    config = replace(config, steps=steps, epochs=None, minutes=None) if steps else config

    import torch

    from aqe_training.fitting.devices import Replica
    from aqe_training.paper.ablation import Runs, as_text, fill_tables

    replica = Replica(torch.device(choose_device(device)))
    runs = Runs(read_data(data, val, console, rasters, class_field), output, config, replica, console)
    tables = fill_tables(runs, config, names or list(TITLES), seeds)
    spread = f"Mean ± standard deviation over {seeds} seeds." if seeds > 1 else "One seed, so the spread is unknown."
    console.result("\n\n".join([*map(as_text, tables, tables.values()), spread]), output=output, tables=tables)

"""`aqe train`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, device_option

if TYPE_CHECKING:
    from aqe_engine.reporting import Reporter
    from aqe_training.sample import LabelSet

val_option = click.option(
    "--val", type=PATH, metavar="DATA", help="Held-out data. [default: DATA's own, or a fifth of it]"
)


def read_data(data: Path, val: Path | None, report: "Reporter") -> "LabelSet":
    from aqe_training.labels import read_labels

    labels = read_labels(data, report)
    if not val:
        return labels
    held_out = read_labels(val, report)
    return labels._replace(val=held_out.val or held_out.train)


@click.command()
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="DIR", help="The model folder to make.")
@val_option
@click.option("--config", "config_name", metavar="NAME|FILE", help="Settings: a supplied config, or a TOML file.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="Stop training after this long.")
@device_option
@with_console
def train(
    console: Console,
    data: Path,
    output: Path,
    val: Path | None,
    config_name: str | None,
    minutes: float | None,
    device: str,
) -> None:
    """Train a model on labelled data. Run it again to go on after a stop."""
    from msgspec.structs import replace

    from aqe_engine.reporting import Silence
    from aqe_engine.search.runner import require_torch
    from aqe_training.config import Config, read_config

    require_torch("Training")
    config = read_config(config_name) if config_name else Config()
    config = replace(config, minutes=minutes or config.minutes)

    from aqe_training import training
    from aqe_training.fitting.devices import join_team

    with join_team(device) as team:
        report = Silence() if team.rank else console
        model = training.train(read_data(data, val, report), output, config, team, report)
    if model:
        scores = table((name, f"{value:.1f}") for name, value in model.card.scores.items())
        console.result(f"{scores}\nThe model is in {output}.".lstrip(), output=output, scores=model.card.scores)

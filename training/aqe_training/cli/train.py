"""`aqe train`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.detect import device_option

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("data", type=_PATH)
@click.option("-o", "--output", type=_PATH, required=True, metavar="DIR", help="The model folder to make.")
@click.option("--val", type=_PATH, metavar="DATA", help="Held-out data. [default: DATA's own, or a fifth of it]")
@click.option("--config", "config_path", type=_PATH, metavar="FILE", help="Settings, in TOML.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="Stop training after this long.")
@device_option
@with_console
def train(
    console: Console,
    data: Path,
    output: Path,
    val: Path | None,
    config_path: Path | None,
    minutes: float | None,
    device: str,
) -> None:
    """Train a model on labelled data. Run it again to go on after a stop."""
    from msgspec.structs import replace

    from aqe_engine.reporting import Silence
    from aqe_engine.search.runner import require_torch
    from aqe_training.config import Config, read_config
    from aqe_training.labels import read_labels

    require_torch("Training")
    config = read_config(config_path) if config_path else Config()
    config = replace(config, minutes=minutes or config.minutes)

    from aqe_training import training
    from aqe_training.fitting.devices import join_team

    with join_team(device) as team:
        report = Silence() if team.rank else console
        labels = read_labels(data, report)
        if val:
            held_out = read_labels(val, report)
            labels = labels._replace(val=held_out.val or held_out.train)
        model = training.train(labels, output, config, team, report)
    if model:
        scores = table((name, f"{value:.1f}") for name, value in model.card.scores.items())
        console.result(f"{scores}\nThe model is in {output}.".lstrip(), output=output, scores=model.card.scores)

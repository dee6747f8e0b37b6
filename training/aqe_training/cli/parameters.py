"""What the commands that train have in common."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aqe_engine.cli.parameters import PATH
from aqe_engine.reporting import Reporter

if TYPE_CHECKING:
    from aqe_training.sample import LabelSet


class _Minutes(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(minutes := super().convert(value, param, ctx)):  # which is outside no range
            self.fail(f"{value} is not a number.", param, ctx)
        return float(minutes)


MINUTES = _Minutes(0, 365 * 24 * 60, min_open=True)

output_option = click.option(
    "-o", "--output", type=PATH, required=True, metavar="DIR", help="The model folder to make."
)
val_option = click.option(
    "--val", type=PATH, metavar="DATA", help="Held-out data. [default: DATA's own, or a fifth of it]"
)
raster_option = click.option(
    "--raster",
    "rasters",
    multiple=True,
    metavar="RASTER",
    help="The raster of a review or a layer, if it is elsewhere or its address needs a signature. Repeat for several.",
)
class_field_option = click.option(
    "--class-field", metavar="FIELD", help="The field of a polygon layer that holds the class. [default: by its name]"
)


def config_option(default: str) -> Any:
    text = "Settings: a supplied config, or a TOML file."
    return click.option("--config", "config_name", default=default, show_default=True, metavar="NAME|FILE", help=text)


def read_data(
    data: Path, val: Path | None, report: Reporter, rasters: Sequence[str], class_field: str | None
) -> "LabelSet":
    from aqe_training.labels import read_labels

    labels = read_labels(data, report, rasters, class_field)
    if not val:
        return labels
    held_out = read_labels(val, report, rasters, class_field)
    return labels._replace(val=held_out.val or held_out.train)

"""The parameters that several commands share."""

from pathlib import Path
from typing import get_args

import click

from aqe_engine.options import Device, Precision

PATH = click.Path(path_type=Path)

model_option = click.option("--model", metavar="NAME|DIR", help="[default: fast; on a GPU, accurate once added]")
device_option = click.option("--device", type=click.Choice(get_args(Device)), default="auto", show_default=True)
precision_option = click.option(
    "--precision", type=click.Choice(get_args(Precision)), default="auto", help="auto: int8 or float16."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")

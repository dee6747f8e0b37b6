"""`aqe report`."""

from pathlib import Path
from typing import Any

import click

from aqe_engine.cli.compare import rasters_option
from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.count import zone_field_option, zones_option
from aqe_engine.cli.parameters import PATH, overwrite_option


@click.command()
@click.argument("review", type=PATH, metavar="REVIEW.gpkg")
@click.option("-o", "--output", type=PATH, required=True, help="The .html file to make.")
@zones_option
@zone_field_option
@click.option("--before", type=PATH, metavar="REVIEW.gpkg", help="Also tell what changed since this review.")
@click.option("--title", help="[default: the review's name]")
@rasters_option
@overwrite_option
@with_console
def report(console: Console, review: Path, output: Path, **options: Any) -> None:
    """Write one page to hand over: a map, counts, changes and examples."""
    from aqe_engine.analysis.report import write_report

    write_report(review, output, report=console, **options)
    console.result(f"The report is in {output}.", output=output)

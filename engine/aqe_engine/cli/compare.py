"""`aqe compare`."""

from pathlib import Path

import click

from aqe_contract.changes import CHANGE_COLOURS, CHANGES
from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, overwrite_option

rasters_option = click.option(
    "--raster", "rasters", multiple=True, metavar="RASTER", help="A review's raster, if it has moved."
)


@click.command()
@click.argument("before", type=PATH, metavar="BEFORE.gpkg")
@click.argument("after", type=PATH, metavar="AFTER.gpkg")
@click.option("-o", "--output", type=PATH, required=True, help="A .gpkg, .geojson, .shp, .fgb, .kml or .csv file.")
@rasters_option
@overwrite_option
@with_console
def compare(
    console: Console, before: Path, after: Path, output: Path, rasters: tuple[str, ...], overwrite: bool
) -> None:
    """Tell what stayed, moved, went and came between two dates."""
    from aqe_engine.analysis.compare import compare as compare_reviews
    from aqe_engine.outputs.protection import check_output
    from aqe_engine.outputs.tables import save_table
    from aqe_engine.outputs.vectors import driver_for

    driver_for(output)
    check_output(output, [before, after, *rasters], overwrite=overwrite)
    changes = compare_reviews(before, after, rasters=rasters, report=console)
    save_table(changes, output, CHANGES, overwrite=overwrite)
    counts = {change: int((changes["change"] == change).sum()) for change in CHANGE_COLOURS}
    console.result(f"{table(counts.items())}\n{len(changes)} boxes written to {output}.", output=output, counts=counts)

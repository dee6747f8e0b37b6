"""`aqe find`."""

from pathlib import Path

import click

from aqe_contract.schema import DETECTIONS
from aqe_engine.cli.compare import rasters_option
from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH, overwrite_option


@click.command()
@click.argument("review", type=PATH, metavar="REVIEW.gpkg")
@click.option("--class", "class_name", required=True, metavar="NAME", help="The class of the examples.")
@click.option("-o", "--output", type=PATH, required=True, help="A .gpkg, .geojson, .shp, .fgb, .kml or .csv file.")
@click.option("--area", metavar="VECTOR", help="Search only the polygons of this file.")
@click.option("--nearby", is_flag=True, help="Search only a few seconds' worth of ground, nearest to the examples.")
@rasters_option
@overwrite_option
@with_console
def find(
    console: Console,
    review: Path,
    class_name: str,
    output: Path,
    area: str | None,
    nearby: bool,
    rasters: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Suggest more objects like those drawn or accepted in a review."""
    from aqe_engine.analysis.finding.review import find as find_more
    from aqe_engine.outputs.protection import check_output
    from aqe_engine.outputs.tables import save_table
    from aqe_engine.outputs.vectors import driver_for

    driver_for(output)
    check_output(output, [review, area, *rasters], overwrite=overwrite)
    boxes, grounds, share = find_more(review, class_name, area, rasters, console, nearby=nearby)
    save_table(boxes, output, DETECTIONS, overwrite=overwrite)
    console.result(
        f"{len(boxes):,} suggestions, from {share:.0%} of the ground, written to {output}.",
        output=output,
        suggestions=len(boxes),
        share=share,
        grounds={str(run): ground.wkt for run, ground in grounds.items()},
    )

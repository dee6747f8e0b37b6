"""`aqe export`."""

from pathlib import Path

import click

from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH, overwrite_option
from aqe_engine.process import import_without_pandas
from aqe_training.cli.parameters import raster_option


@click.command()
@click.argument("review", type=PATH, metavar="REVIEW.gpkg")
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    help="A .geojson, .gpkg, .shp, .fgb, .kml or .csv file, or a folder for chips.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["geojson", "dota", "yolo-obb"], case_sensitive=False),
    help="dota and yolo-obb cut training chips. [default: by the output's extension]",
)
@raster_option
@overwrite_option
@with_console
def export(
    console: Console, review: Path, output: Path, kind: str | None, rasters: tuple[str, ...], overwrite: bool
) -> None:
    """Export a review's boxes, or training data cut from it."""
    import_without_pandas()
    from aqe_training.export import export_review

    written, left_out = export_review(review, output, kind, console, overwrite=overwrite, rasters=rasters)
    lines = [f"Boxes written to {output}: {written}", *(f"Left out, {why}: {n}" for why, n in left_out.items())]
    console.result("\n".join(lines), output=output, written=written, left_out=dict(left_out))

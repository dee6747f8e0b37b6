"""`aqe export`."""

from pathlib import Path
from typing import Any

import click

from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.count import zone_field_option, zones_option
from aqe_engine.cli.parameters import PATH, overwrite_option
from aqe_engine.export_choices import ExportChoices, class_list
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
    type=click.Choice(["geojson", "dota", "yolo-obb", "coco"], case_sensitive=False),
    help="dota, yolo-obb and coco cut training chips. [default: by the output's extension]",
)
@click.option("--reviewed", is_flag=True, help="Only the boxes that were accepted, corrected or added.")
@click.option("--classes", metavar="A,B", help="Only these classes.")
@click.option("--min-confidence", type=float, default=0, metavar="C", help="Leave out unreviewed boxes under this.")
@click.option("--crs", metavar="CRS", help="Write in this CRS. [default: the review's]")
@click.option("--centres", is_flag=True, help="Write each box as a point.")
@zones_option
@zone_field_option
@raster_option
@overwrite_option
@with_console
def export(
    console: Console,
    review: Path,
    output: Path,
    kind: str | None,
    rasters: tuple[str, ...],
    overwrite: bool,
    classes: str | None,
    **chosen: Any,
) -> None:
    """Export a review's boxes, or training data cut from it."""
    import_without_pandas()
    from aqe_training.export import export_review

    choices = ExportChoices(classes=class_list(classes), **chosen)
    written, left_out = export_review(
        review, output, kind, console, overwrite=overwrite, rasters=rasters, choices=choices
    )
    lines = [f"Boxes written to {output}: {written}", *(f"Left out, {why}: {n}" for why, n in left_out.items())]
    console.result("\n".join(lines), output=output, written=written, left_out=dict(left_out))

"""The commands that read a raster for a model: `detect`, `new` and `view`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, device_option, model_option, overwrite_option, precision_option
from aqe_engine.errors import AqeError
from aqe_engine.options import MIN_SCORE, TILE_PX, parse_options
from aqe_engine.process import import_without_pandas

_GSD_HELP = "Read at this many metres a pixel. For a raster without a CRS, give the size of its own pixels."
_date_option = click.option("--date", metavar="YYYY-MM-DD", help="When the imagery was taken. [default: the file's]")
_area_option = click.option("--area", metavar="VECTOR", help="Only within this file's polygons.")


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        overwrite_option,
        click.option("--gsd", type=float, metavar="M", help=_GSD_HELP),
        click.option("--crs", metavar="CRS", help="The raster's CRS, where its own is missing or wrong."),
        click.option("--bands", metavar="R,G,B", help="Three bands, or one, counted from 1. [default: by their tags]"),
        model_option,
    ):
        command = option(command)
    return command


@click.command()
@click.argument("rasters", nargs=-1, required=True, metavar="RASTER...")
@click.option("-o", "--output", type=PATH, required=True, help="A .gpkg, .geojson, .shp, .fgb, .kml or .csv file.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["dota", "dota-task1"]),
    help="Make the output a folder of DOTA text files: one for each image, or for each class as DOTA's server asks.",
)
@click.option("--preview", type=PATH, metavar="PNG", help="Also draw the boxes on the imagery.")
@click.option("--min-score", type=float, default=MIN_SCORE, show_default=True, help="Leave out weaker boxes.")
@click.option("--candidate-score", type=float, help="A .gpkg keeps weaker boxes down to this, apart. [default: 0.2]")
@click.option("--classes", metavar="A,B", help="Only these classes.")
@_area_option
@_date_option
@_reading_options
@click.option("--size-limits/--no-size-limits", default=True, help="Drop boxes of an impossible size for their class.")
@click.option("--second-look/--no-second-look", default=True, help="Check each box again, and find its front.")
@click.option("--thorough", is_flag=True, help="Also search flipped and rescaled copies: slower, and more accurate.")
@device_option
@precision_option
@click.option("--tile-size", type=int, default=TILE_PX, show_default=True, metavar="PX", help="The largest window.")
@click.option("--resume", is_flag=True, help="Go on with a run that was cancelled or killed, or retry its failures.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the work over a Dask cluster.")
@with_console
def detect(
    console: Console,
    rasters: tuple[str, ...],
    output: Path,
    kind: str | None,
    preview: Path | None,
    overwrite: bool,
    resume: bool,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Find oriented boxes in rasters, or in folders of them."""
    started = time.monotonic()
    import_without_pandas()
    from aqe_engine.jobs.detect import detect_rasters
    from aqe_engine.outputs.destination import Outputs

    outputs = Outputs(output, kind, preview, overwrite)
    summary = detect_rasters(rasters, outputs, parse_options(options), console, resume=resume, scheduler=scheduler)
    if summary.failures:
        total = summary.searched + len(summary.failures)
        raise AqeError(
            f"{len(summary.failures)} of {total} rasters failed, as said above. {output} holds the others. "
            "The same command with --resume tries again only what failed."
        )
    counts = summary.counts
    seconds = time.monotonic() - started
    closing = f"{counts.total()} boxes written to {output} in {seconds:.1f} s."
    text = f"{table(counts.most_common())}\n{closing}" if counts else closing
    console.result(text, output=output, counts=dict(counts.most_common()), seconds=round(seconds, 3))


@click.command()
@click.argument("rasters", nargs=-1, required=True, metavar="RASTER...")
@click.option("-o", "--output", type=PATH, required=True, help="The .gpkg file to make.")
@_date_option
@_reading_options
@with_console
def new(console: Console, rasters: tuple[str, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Make an empty review, to label a raster without detecting."""
    import_without_pandas()
    from aqe_engine.jobs.new import write_empty_review

    write_empty_review(rasters, output, parse_options(options), console, overwrite=overwrite)
    console.result(f"An empty review is in {output}.", output=output)


@click.command()
@click.argument("rasters", nargs=-1, required=True, metavar="RASTER...")
@click.option("-o", "--output", type=PATH, required=True, help="A .tif file, georeferenced, or a .png or .jpg.")
@_area_option
@_reading_options
@with_console
def view(console: Console, rasters: tuple[str, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Save a raster as the model would see it."""
    import_without_pandas()
    from aqe_engine.jobs.view import write_view

    write_view(rasters, output, parse_options(options), console, overwrite=overwrite)
    console.result(f"The model's view is in {output}.", output=output)

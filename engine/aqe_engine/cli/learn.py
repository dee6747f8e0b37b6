"""`aqe learn`, and `aqe describe`, from which the plugin learns as the analyst works."""

from pathlib import Path

import click

from aqe_engine.cli.compare import rasters_option
from aqe_engine.cli.console import Console, with_console
from aqe_engine.cli.parameters import PATH, overwrite_option


@click.command()
@click.argument("review", type=PATH, metavar="REVIEW.gpkg")
@click.option("-o", "--output", type=PATH, required=True, help="The copy to write, a .gpkg file.")
@rasters_option
@overwrite_option
@with_console
def learn(console: Console, review: Path, output: Path, rasters: tuple[str, ...], overwrite: bool) -> None:
    """Copy a review, with a confidence that has learnt from its decisions."""
    from aqe_engine.analysis.learning import learn as learn_from

    _, decided, updated = learn_from(review, output, rasters, console, overwrite=overwrite)
    summary = f"{updated:,} undecided boxes have learnt from {decided:,} decided ones. The copy is in {output}."
    console.result(summary, output=output, decided=decided, updated=updated)


@click.command(hidden=True)
@click.argument("review", type=PATH)
@click.argument("request", type=PATH)
@click.argument("folder", type=PATH)
@rasters_option
@with_console
def describe(console: Console, review: Path, request: Path, folder: Path, rasters: tuple[str, ...]) -> None:
    """Put the features of the boxes in REQUEST into FOLDER, as `aqe_contract.feature_cache` lays down."""
    import numpy as np

    from aqe_engine.analysis.describing import fill_cache

    described = fill_cache(review, np.load(request), folder, rasters, console)
    console.result(f"{described:,} boxes were new.", described=described)

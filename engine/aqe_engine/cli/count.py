"""`aqe count`."""

from pathlib import Path

import click

from aqe_contract import counts
from aqe_engine.cli.compare import rasters_option
from aqe_engine.cli.console import Console, table, with_console
from aqe_engine.cli.parameters import PATH, overwrite_option

_MOST_LINES = 20

zones_option = click.option("--zones", type=PATH, metavar="VECTOR", help="A file of polygons, in any CRS.")
zone_field_option = click.option("--zone-field", metavar="NAME", help="The field that names a zone. [default: name]")


@click.command()
@click.argument("reviews", nargs=-1, required=True, type=PATH, metavar="REVIEW.gpkg...")
@click.option("-o", "--output", type=PATH, required=True, help="A .csv file, or any vector format.")
@zones_option
@zone_field_option
@rasters_option
@overwrite_option
@with_console
def count(
    console: Console,
    reviews: tuple[Path, ...],
    output: Path,
    zones: Path | None,
    zone_field: str | None,
    rasters: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Count objects by zone and class, with a margin where they were audited."""
    from aqe_engine.analysis.count import count as count_objects
    from aqe_engine.outputs.protection import check_output
    from aqe_engine.outputs.tables import save_table
    from aqe_engine.outputs.vectors import driver_for

    driver_for(output)
    check_output(output, [*reviews, zones, *rasters], overwrite=overwrite)
    rows = count_objects(reviews, zones, zone_field, rasters=rasters, report=console)
    save_table(rows, output, counts.LAYER, overwrite=overwrite, with_wkt=False)

    columns = ["review"] * (len(reviews) > 1) + [
        "zone",
        "class",
        "boxes",
        "estimate",
        "low",
        "high",
        "searched",
        "basis",
    ]
    shown = rows.loc[rows["boxes"] > 0, columns].convert_dtypes().astype(object).fillna("")
    summary = [table([columns, *shown.to_numpy()])] if 0 < len(shown) <= _MOST_LINES else []
    console.result("\n".join([*summary, f"{len(rows)} rows written to {output}."]), output=output, rows=len(rows))

"""A GeoDataFrame in any vector format."""

from pathlib import Path

import geopandas
import pandas
import pyogrio

from aqe_engine.outputs.destination import naming_write_failures
from aqe_engine.outputs.protection import refuse_existing
from aqe_engine.outputs.vectors import LAYER_OPTIONS, check_can_hold, driver_for
from aqe_engine.staging import staged
from aqe_engine.store.queries import FORMULA_STARTS, SHORT_NAMES
from aqe_engine.store.writer import GEOPACKAGE_OPTIONS
from aqe_engine.vector_files import plainly_named


def save_table(
    table: geopandas.GeoDataFrame, path: Path, layer: str, *, overwrite: bool, with_wkt: bool = True
) -> None:
    """Write the whole table or nothing, in the format that `path` ends in. A CSV file has geometry only `with_wkt`."""
    driver = driver_for(path)
    check_can_hold(path, table.crs and table.crs.to_wkt())
    options = dict(LAYER_OPTIONS.get(driver, {}))
    is_mixed = table.geom_type.nunique() > 1
    if driver == "CSV":
        table = table.assign(**{name: _as_plain_text(table[name]) for name in table.select_dtypes(["str", object])})
        if not with_wkt:
            table = table.drop(columns=table.geometry.name)
            del options["GEOMETRY"]
    elif driver == "ESRI Shapefile":
        table = table.rename(columns=SHORT_NAMES)
    elif driver == "FlatGeobuf":
        options["SPATIAL_INDEX"] = "NO"  # which would shuffle the rows
    with naming_write_failures(path), staged(path) as stand_in:
        with plainly_named(stand_in) as target:
            pyogrio.write_dataframe(
                table,
                target,
                layer=layer,
                driver=driver,
                promote_to_multi=is_mixed,
                dataset_options=GEOPACKAGE_OPTIONS if driver == "GPKG" else None,
                layer_options=options,
            )
        refuse_existing(path, overwrite=overwrite)  # it may have appeared, or been opened, meanwhile


def _as_plain_text(column: pandas.Series) -> pandas.Series:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    text = column.astype("str")
    return text.mask(text.str.startswith(FORMULA_STARTS, na=False), "'" + text)

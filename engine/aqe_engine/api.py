"""The engine from Python. Each function imports what it needs, so that `import aqe_engine` stays quick."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aqe_engine.errors import AqeError

if TYPE_CHECKING:
    import geopandas


def detect(path: str | Path | Iterable[str | Path], **options: Any) -> geopandas.GeoDataFrame:
    """Return the oriented boxes in a raster, or in several or a folder of them, in the first raster's CRS.

    The keywords are the options of `aqe detect`: `model`, `min_score`, `classes`, `area`, `bands`, `crs`, `gsd`,
    `device`, `precision`, `tile_size`, `thorough`, `size_limits` and `date`. Bad input raises `AqeError`; notes and
    warnings, among them a raster that was left out of several, go to the `aqe` logger.
    """
    import tempfile

    import geopandas

    from aqe_engine.jobs.detect import detect_rasters
    from aqe_engine.options import parse_options
    from aqe_engine.outputs.destination import Outputs
    from aqe_engine.reporting import Reporter
    from aqe_engine.store.queries import boxes_sql

    paths = list(path) if isinstance(path, Iterable) and not isinstance(path, str) else [path]
    if not all(isinstance(each, str | os.PathLike) for each in paths):
        raise AqeError("Give the path of a raster or a folder, or a list of paths, and not an open raster or pixels.")
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "detections.gpkg"
        detect_rasters(paths, Outputs(record), parse_options(options), Reporter())
        return geopandas.read_file(record, sql=boxes_sql(record))


def learn(
    review: str | Path, output: str | Path | None = None, *, rasters: Sequence[str | Path] = (), overwrite: bool = False
) -> geopandas.GeoDataFrame:
    """Return a review's boxes and candidates by `fid`, with a `confidence` that has learnt from its decisions.

    With an `output`, also write a copy of the review that holds it. `rasters` names any raster that has moved.
    """
    from aqe_engine.analysis.learning import learn
    from aqe_engine.reporting import Reporter

    named = [str(raster) for raster in rasters]
    return learn(Path(review), Path(output) if output else None, named, Reporter(), overwrite=overwrite).boxes


def count(
    reviews: str | Path | Iterable[str | Path],
    zones: str | Path | geopandas.GeoDataFrame | None = None,
    zone_field: str | None = None,
    *,
    rasters: Sequence[str | Path] = (),
) -> geopandas.GeoDataFrame:
    """Return the table of `aqe count`: a row for every review, zone and class, with the zone's polygon.

    `zone_field` names the zones, by default `name`. Without zones, each review is counted whole. `rasters` names any
    of the reviews' rasters that has moved.
    """
    from aqe_engine.analysis.count import count

    return count(reviews, zones, zone_field, rasters=[str(raster) for raster in rasters])


def compare(before: str | Path, after: str | Path, *, rasters: Sequence[str | Path] = ()) -> geopandas.GeoDataFrame:
    """Return a row for each object of two reviews, whose `change` is `stayed`, `moved`, `gone`, `new` or `unsure`.

    `rasters` names any of the reviews' rasters that has moved.
    """
    from aqe_engine.analysis.compare import compare

    return compare(before, after, rasters=rasters)


def report(review: str | Path, output: str | Path, **options: Any) -> None:
    """Write a review's report to an .html file.

    The keywords are the options of `aqe report`: `zones`, `zone_field`, `before`, `title`, `rasters` and `overwrite`.
    """
    from aqe_engine.analysis.report import write_report

    write_report(review, output, **options)


def read_boxes(review: str | Path, classes: Iterable[str] | None = None, **choices: Any) -> geopandas.GeoDataFrame:
    """Return a review's boxes, less the rejected ones.

    The keywords are the options of `aqe export`: `classes`, `reviewed`, `min_confidence`, `crs`, `centres`, `zones`
    and `zone_field`.
    """
    from aqe_engine.analysis.selection import select_boxes
    from aqe_engine.export_choices import ExportChoices, class_list
    from aqe_engine.reporting import Reporter

    return select_boxes(Path(review), ExportChoices(classes=class_list(classes), **choices), Reporter())[0]

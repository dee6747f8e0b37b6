"""Counting the objects of reviews by zone and class. docs/counting.md says what each column means."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import geopandas
import numpy as np
import pandas
import shapely

from aqe_contract import counts
from aqe_contract.audit import Interval
from aqe_contract.changes import period
from aqe_contract.classes import class_key
from aqe_engine.analysis.coverage import Coverage
from aqe_engine.analysis.margins import audited_zones
from aqe_engine.analysis.points import Points
from aqe_engine.analysis.zones import ZoneSource, place_zones, read_zones
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.polygons import clip
from aqe_engine.reporting import Reporter
from aqe_engine.store.census import read_audits, read_centres

_LEAST_SHARE = 0.0001  # so that 0 always means none


def count(
    reviews: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    *,
    rasters: Sequence[str] = (),
    report: Reporter | None = None,
) -> geopandas.GeoDataFrame:
    """Return a row for every review, zone and class, with the zone's polygon. Without zones, a review is one."""
    report = report or Reporter()
    paths = [Path(each) for each in ([reviews] if isinstance(reviews, str | os.PathLike) else reviews)]
    if not paths:
        raise AqeError("Name at least one review to count.")
    if zone_field and zones is None:
        raise AqeError(f"There are no zones to take the field {zone_field} from. Name their file too.")
    named_zones = None if zones is None else read_zones(zones, zone_field, report)

    censuses: list[_Census] = []
    for path in paths:
        report.progress("Counting", len(censuses), len(paths))
        has_namesake = sum(other.stem == path.stem for other in paths) > 1
        name = counts.full_name(path) if has_namesake else path.stem
        censuses.append(_Census(path, name, named_zones, rasters, report))
    censuses.sort(key=lambda census: census.date or "undated")  # which sorts after any date
    spellings = {class_key(name): name for census in censuses for name in census.classes}
    tables = [census.table(sorted(spellings.values(), key=str.casefold)) for census in censuses]
    crs = tables[0].crs
    if any((table.crs is None) != (crs is None) for table in tables):
        raise AqeError("Reviews with and without a CRS cannot share a table. Count them apart.")
    table = pandas.concat([each if each.crs == crs else each.to_crs(crs) for each in tables], ignore_index=True)
    if len(table) and (table["basis"] == counts.NOT_SEARCHED).all():
        report.warning("No zone lies on ground that was searched. If one should, check the zones' CRS.")
    return table


class _Census:
    """One review's boxes in their zones."""

    def __init__(
        self, path: Path, name: str, zones: geopandas.GeoDataFrame | None, rasters: Sequence[str], report: Reporter
    ) -> None:
        self._name = name
        self._coverage = Coverage(path, rasters, report)
        self._audits = read_audits(path)
        self._boxes = read_centres(path)
        self._points = Points(self._boxes["x"].to_numpy(), self._boxes["y"].to_numpy())
        self._labels, names = pandas.factorize(self._boxes["class"])
        self._keys = np.array([class_key(name) for name in names], object)
        self.classes = [*names, *self._coverage.classes]  # the model's spelling comes last, and wins
        self.date = period([run.date for run in self._coverage.runs.values()])

        crs = self._coverage.crs
        if zones is None:
            self._zones = geopandas.GeoDataFrame({"zone": [counts.WHOLE_REVIEW]}, geometry=[self._extent()], crs=crs)
            self._shapes = self._zones.geometry.to_numpy()
            self._shares = np.ones(1)
            self._member = np.arange(len(self._boxes))
            self._zone_of_member = np.zeros_like(self._member)
        else:
            self._zones = zones.set_crs(crs) if crs and not zones.crs else zones
            self._shapes, self._shares = place_zones(zones, crs, shapely.get_coordinates(self._extent().convex_hull))
            self._zone_of_member, self._member = self._points.pairs(self._shapes)
        self._parts: dict[shapely.Geometry, Array] = {}

    def table(self, classes: list[str]) -> geopandas.GeoDataFrame:
        parts = [self._count_class(class_key(name)).assign(**{"class": name}) for name in classes]
        rows = pandas.concat(parts).sort_index(kind="stable") if parts else pandas.DataFrame()
        zones = self._zones.iloc[rows.index]
        rows = rows.assign(zone=zones["zone"].to_numpy(), date=self.date, review=self._name)
        rows = rows.reindex(columns=list(counts.COLUMNS)).astype({"date": "str"}).reset_index(drop=True)
        return geopandas.GeoDataFrame(rows, geometry=zones.geometry.to_numpy(), crs=zones.crs)

    def _count_class(self, key: str) -> pandas.DataFrame:
        coverage = self._coverage
        is_own = (self._keys == key)[self._labels]
        is_shown = is_own & ~self._boxes["is_candidate"].to_numpy()
        boxes = self._sum(is_shown)
        expected = self._boxes["expected"].to_numpy() * is_own
        on_checked_ground = self._points.within(coverage.checked[key])
        expected[on_checked_ground] = is_shown[on_checked_ground]

        parts = self._parts_on(coverage.searched[key])
        is_searched = shapely.area(parts) > coverage.sliver**2
        share = self._shares * shapely.area(parts) / np.maximum(shapely.area(self._shapes), np.finfo(float).tiny)
        share = np.where(is_searched, share.round(4).clip(_LEAST_SHARE), 0)
        rows = pandas.DataFrame({"boxes": boxes.astype(int), "estimate": self._sum(expected), "searched": share})
        rows = rows.assign(low=np.nan, high=np.nan, cells=0, basis=counts.MODEL)
        if key in coverage.unknown:
            is_whole = share == 1
            rows.loc[~is_whole, "searched"] = np.nan
            is_searched |= boxes > 0
            parts = np.where(is_whole, parts, self._shapes)
        elif not is_searched.all():
            # Where no model looked, the analyst may have labelled everything unaided.
            parts = np.where(is_searched, parts, self._parts_on(coverage.imagery))
        rows.loc[~is_searched, ["estimate", "basis"]] = (
            np.nan,
            counts.UNKNOWN if key in coverage.unknown else counts.NOT_SEARCHED,
        )

        self._add_margins(rows, key, np.where(is_searched, parts, shapely.Polygon()), is_shown)
        is_exact = coverage.covers(coverage.checked[key], parts)
        for column in ("estimate", "low", "high"):
            rows.loc[is_exact, column] = boxes[is_exact]
        rows.loc[is_exact, "basis"] = counts.CHECKED
        return rows.round({"estimate": 1})

    def _add_margins(self, rows: pandas.DataFrame, key: str, searched: Array, is_shown: Array) -> None:
        """Of several audits, a zone takes the one with the most cells in it. Taking the narrowest would flatter."""
        best: dict[int, tuple[int, Interval | None]] = {}
        for audit in self._audits:
            found = audited_zones(audit, key, self._shapes, searched, self._boxes[is_shown], self._coverage)
            for zone, cells, interval in found:
                if zone not in best or cells >= best[zone][0]:
                    best[zone] = (cells, interval)
        rows.loc[list(best), "cells"] = np.array([cells for cells, _ in best.values()], int)
        rows.loc[list(best), "basis"] = counts.TOO_FEW_CELLS
        for zone, (_, interval) in best.items():
            if interval:
                rows.loc[zone, ["estimate", "low", "high", "basis"]] = (*interval, counts.AUDIT)

    def _sum(self, values: Array) -> Array:
        """Add up a value of each box, zone by zone."""
        return np.bincount(self._zone_of_member, values[self._member], len(self._shapes)).astype(float)

    def _parts_on(self, ground: shapely.Geometry) -> Array:
        """Return each zone's part of some ground, which most classes share."""
        if ground not in self._parts:
            self._parts[ground] = clip(self._shapes, ground)
        return self._parts[ground]

    def _extent(self) -> shapely.Geometry:
        """Return the rasters' outline or, where they are missing, the bounds of the boxes."""
        if not self._coverage.outline.is_empty or self._boxes.empty:
            return self._coverage.outline
        return shapely.box(*self._boxes[["x", "y"]].min(), *self._boxes[["x", "y"]].max())

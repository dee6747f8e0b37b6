"""What changed between two dates. docs/change.md explains the rules."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import geopandas
import numpy as np
import pandas as pd
import shapely

from aqe_contract.changes import COLUMNS, GONE, MOVED, NEW, STAYED, UNSURE
from aqe_contract.classes import class_key
from aqe_contract.schema import ACCEPTED, CORRECTED, REJECTED, UNREVIEWED
from aqe_engine.analysis.evidence import SAME_SPOT_IOU, Likeness, faint_scores, likeness
from aqe_engine.analysis.matching import Pairs, one_to_one, overlapping
from aqe_engine.analysis.registration import register
from aqe_engine.analysis.survey import Survey
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import CENTRE, THETA, Array, H, W, corners
from aqe_engine.reporting import Reporter
from aqe_engine.store.surveys import read_change_decisions

_IN_PLACE_IOU = 0.5
_MOVED_IOU = 0.1
_MOST_GROWTH = 1.5
_MOST_TURN_RAD = np.radians(20)
_ELONGATED = 1.5
_SAME_PIXELS = 0.8  # correlations
_LIKE_PIXELS = 0.4
_STANDING_OUT = 0.3
_SEEN_SCORE = 0.2
_TRUSTED_CONFIDENCE = 0.5


class _Side(NamedTuple):
    """One date's standing boxes: their `rows`, their `boxes` on the plane, and the `shifts` to the other date."""

    survey: Survey
    rows: geopandas.GeoDataFrame
    boxes: Array
    shifts: Array

    @property
    def boxes_there(self) -> Array:
        return self.boxes + np.pad(self.shifts, ((0, 0), (0, 3)))

    @property
    def confidence(self) -> Array:
        """A box that the analyst vouches for is certain."""
        return self.rows["confidence"].where(self.rows["status"] == UNREVIEWED).fillna(1).to_numpy()


def compare(
    before: str | Path, after: str | Path, *, rasters: Sequence[str | Path] = (), report: Reporter | None = None
) -> geopandas.GeoDataFrame:
    """Return a row for each object of two reviews, whose `change` is `stayed`, `moved`, `gone`, `new` or `unsure`.

    The boxes lie on the later imagery, in its review's CRS. `rasters` names any raster that has moved. Bad input
    raises `AqeError`.
    """
    named = [str(raster) for raster in rasters]
    with Survey(Path(after), named) as later, Survey(Path(before), named, later.plane) as earlier:
        return compare_surveys(earlier, later, report or Reporter())


def compare_surveys(before: Survey, after: Survey, report: Reporter) -> geopandas.GeoDataFrame:
    _check_comparable(before, after)
    old, new = _aligned(before, after, report)
    pairs = _match(old, new)
    only_old = np.setdiff1d(np.arange(len(old.rows)), pairs.first)
    only_new = np.setdiff1d(np.arange(len(new.rows)), pairs.second)
    verdicts = pd.concat(
        [
            _judge_pairs(old, new, pairs, report).assign(old=pairs.first, new=pairs.second),
            _judge_alone(old, after, only_old, GONE, report).assign(old=only_old, new=-1),
            _judge_alone(new, before, only_new, NEW, report).assign(old=-1, new=only_new),
        ],
        ignore_index=True,
    )
    return _with_decisions(_as_layer(verdicts, old, new), read_change_decisions(before.path, after.path))


def _check_comparable(before: Survey, after: Survey) -> None:
    if before.path.samefile(after.path):
        raise AqeError(f"{after.path.name} is given for both dates. Name the review of another date.")
    if before.date and after.date and before.date[:10] > after.date[-10:]:
        raise AqeError(
            f"{before.path.name} is of {before.date}, which is later than {after.path.name}, of {after.date}. "
            "Name the earlier review first, or correct the dates."
        )
    if not before.footprint.intersects(after.footprint):
        raise AqeError(f"{before.path.name} and {after.path.name} share no ground. Check both rasters' georeferencing.")


def _aligned(before: Survey, after: Survey, report: Reporter) -> tuple[_Side, _Side]:
    old_rows, new_rows = (each.layer[each.layer["status"] != REJECTED] for each in (before, after))
    old = before.boxes(old_rows)
    new = after.boxes(new_rows)
    registration = register(before, after, old, new, report)
    if len(registration.shifts):
        east, north = np.median(registration.shifts, axis=0)
        unit = "m" if after.plane.is_in_metres else "units"
        report.note(
            f"The later imagery lies {abs(east):.1f} {unit} {'east' if east >= 0 else 'west'} and {abs(north):.1f} "
            f"{unit} {'north' if north >= 0 else 'south'} of the earlier. That shift is removed."
        )
    elif len(old) or len(new):
        report.warning("The two dates have too little in common to align them, so they are compared as they lie.")
    return (
        _Side(before, old_rows, old, registration.at(old[:, CENTRE])),
        _Side(after, new_rows, new, -registration.at(new[:, CENTRE])),
    )


def _match(old: _Side, new: _Side) -> Pairs:
    """Pair boxes of one class and size that overlap, and any that coincide, as a van may be called a car or a lorry."""
    pairs = overlapping(old.boxes_there, new.boxes, _MOVED_IOU)
    labels = pd.factorize(pd.concat([old.rows["class"], new.rows["class"]]).map(class_key))[0]
    is_same_class = labels[pairs.first] == labels[len(old.rows) + pairs.second]
    growth = np.abs(np.log(new.boxes[pairs.second, W] / old.boxes[pairs.first, W]))
    is_same_object = (pairs.iou >= _IN_PLACE_IOU) | (is_same_class & (growth < np.log(_MOST_GROWTH)))
    return one_to_one(pairs.where(is_same_object), (pairs.iou + 0.1 * is_same_class)[is_same_object])


def _judge_pairs(old: _Side, new: _Side, pairs: Pairs, report: Reporter) -> pd.DataFrame:
    first = old.boxes[pairs.first]
    second = new.boxes[pairs.second]
    has_axis = (first[:, W] > _ELONGATED * first[:, H]) & (second[:, W] > _ELONGATED * second[:, H])
    has_turned = has_axis & (np.abs(np.sin(first[:, THETA] - second[:, THETA])) > np.sin(_MOST_TURN_RAD))
    is_displaced = has_turned | (pairs.iou < _IN_PLACE_IOU)
    is_same = _look(old, new.survey, pairs.first, is_displaced, report)["inside"] >= _SAME_PIXELS
    is_trusted = np.minimum(old.confidence[pairs.first], new.confidence[pairs.second]) >= _TRUSTED_CONFIDENCE
    return _first_that_holds(
        (~is_displaced, STAYED, "found on both dates"),
        (is_same, STAYED, "the pixels are the same"),
        (~is_trusted, UNSURE, "a doubtful box"),
        (is_displaced, MOVED, "shifted or turned"),
    )


def _judge_alone(side: _Side, other: Survey, alone: Array, change: str, report: Reporter) -> pd.DataFrame:
    """Judge the boxes that have no partner, each of which is the `change` unless the other date says otherwise."""
    there = side.boxes_there[alone]
    names = side.rows["class"].to_numpy()[alone]
    was_seen = other.saw(there[:, CENTRE], names)
    pixels = _look(side, other, alone, was_seen, report)
    is_hidden = pixels["is_hidden"]
    is_same = pixels["inside"] >= _SAME_PIXELS
    # Under another sun no pixels are the same, so theirs is evidence only where the ground round the box agrees.
    stands_out = (pixels["around"] >= _SAME_PIXELS) & (pixels["around"] - pixels["inside"] >= _STANDING_OUT)

    rejected = other.boxes(other.layer[other.layer["status"] == REJECTED])
    was_rejected = np.isin(np.arange(len(alone)), overlapping(there, rejected, SAME_SPOT_IOU).first)
    is_open = was_seen & ~is_hidden & ~is_same & ~stands_out & ~was_rejected
    score = np.zeros(len(alone))
    if is_open.any():
        score[is_open] = faint_scores(other, there[is_open], names[is_open], report)
    is_trusted = side.confidence[alone] >= _TRUSTED_CONFIDENCE
    return _first_that_holds(
        (~was_seen, UNSURE, "not searched on the other date"),
        (was_rejected & is_same, UNSURE, "rejected on the other date"),
        (is_same, STAYED, "the pixels are the same"),
        (is_hidden, UNSURE, "hidden on the other date"),
        (stands_out, change, "only that spot differs"),
        (score >= _SEEN_SCORE, STAYED, "just under the cut on the other date"),
        ((score > 0) & (pixels["inside"] >= _LIKE_PIXELS), UNSURE, "faintly seen on the other date"),
        (~is_trusted, UNSURE, "a doubtful box"),
        (was_seen, change, "not there on the other date"),
    )


def _look(side: _Side, other: Survey, indices: Array, is_wanted: Array, report: Reporter) -> Array:
    """Return the `Likeness` of some boxes as records, which are zero where it is not wanted."""
    records = np.zeros(len(indices), list(Likeness.__annotations__.items()))
    wanted = np.flatnonzero(is_wanted)
    for done, place in enumerate(wanted):
        records[place] = likeness(side.survey, other, side.boxes[indices[place]], side.shifts[indices[place]])
        report.progress("Looking at the other date", done + 1, len(wanted))
    return records


def _first_that_holds(*rules: tuple[Array, str, str]) -> pd.DataFrame:
    conditions, changes, reasons = zip(*rules, strict=True)
    rule = np.argmax(conditions, axis=0)
    return pd.DataFrame({"change": np.array(changes, object)[rule], "reason": np.array(reasons, object)[rule]})


def _as_layer(verdicts: pd.DataFrame, old: _Side, new: _Side) -> geopandas.GeoDataFrame:
    """Give each verdict its later box or, if it has none, its earlier one as it would lie on the later imagery."""
    after = new.survey
    old_index = verdicts["old"].to_numpy()
    new_index = verdicts["new"].to_numpy()
    has_old = old_index >= 0
    has_new = new_index >= 0

    def either(old_values: Array, new_values: Array) -> Array:
        return np.concatenate([old_values, new_values])[np.where(has_new, len(old_values) + new_index, old_index)]

    boxes = either(old.boxes_there, new.boxes)
    shapes = either(np.full(len(old.rows), None), new.rows.geometry.to_numpy())
    shapes[~has_new] = shapely.polygons(after.to_own_crs(corners(boxes[~has_new])))
    earlier_centres = boxes[:, CENTRE] - either(old.shifts, -new.shifts)
    shifts = after.to_own_crs(boxes[:, CENTRE]) - after.to_own_crs(earlier_centres)
    moved_m = np.full(len(verdicts), np.nan)
    if after.plane.is_in_metres:
        steps = boxes[has_old & has_new, CENTRE] - old.boxes_there[old_index[has_old & has_new], CENTRE]
        moved_m[has_old & has_new] = np.hypot(*steps.T).round(2)
    columns = {
        "change": verdicts["change"],
        "class": either(old.rows["class"].to_numpy(object), new.rows["class"].to_numpy(object)),
        "reason": verdicts["reason"],
        "status": UNREVIEWED,
        "confidence": either(old.confidence, new.confidence),
        "moved_m": moved_m,
        "before_fid": pd.array(old.rows["box_fid"], "Int64").take(old_index, allow_fill=True),
        "after_fid": pd.array(new.rows["box_fid"], "Int64").take(new_index, allow_fill=True),
        "before_run": old.survey.runs_at(earlier_centres),
        "after_run": after.runs_at(boxes[:, CENTRE]),
        "date_from": pd.Series(old.survey.date, verdicts.index, object),
        "date_to": pd.Series(after.date, verdicts.index, object),
        "shift_x": shifts[:, 0],
        "shift_y": shifts[:, 1],
    }
    return geopandas.GeoDataFrame(columns, columns=COLUMNS, geometry=shapes, crs=after.crs)


def _with_decisions(
    changes: geopandas.GeoDataFrame, decisions: dict[tuple[int | None, int | None], str]
) -> geopandas.GeoDataFrame:
    """Put the analyst's word in place of the verdicts, and leave out what they say is no object."""
    if not decisions:
        return changes
    fids = (changes[field].to_numpy(object, na_value=None) for field in ("before_fid", "after_fid"))
    decided = pd.Series([decisions.get(pair) for pair in zip(*fids, strict=True)], dtype=object)
    is_decided = decided.notna()
    changes.loc[is_decided, "status"] = np.where(decided == changes["change"], ACCEPTED, CORRECTED)[is_decided]
    changes.loc[is_decided, "change"] = decided[is_decided]
    return changes[decided != REJECTED].reset_index(drop=True)

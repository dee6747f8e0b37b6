"""The report: one page that holds its own pictures, to print or to hand over. docs/report.md describes it."""

import datetime
import re
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import resources
from pathlib import Path
from typing import Any

import geopandas
import jinja2
import numpy as np
import pandas as pd
import shapely

from aqe_contract import schema
from aqe_contract.changes import CHANGE_COLOURS, GONE, MOVED, NEW, STAYED
from aqe_contract.classes import class_key
from aqe_contract.colours import class_colours
from aqe_engine import __version__
from aqe_engine.analysis.charts import histogram, rose
from aqe_engine.analysis.compare import compare_surveys
from aqe_engine.analysis.count import count
from aqe_engine.analysis.pictures import MapSheet, chip
from aqe_engine.analysis.survey import Survey
from aqe_engine.analysis.zones import ZoneSource, place_zones, read_zones
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import CENTRE, Array
from aqe_engine.outputs.protection import check_output, refuse_existing
from aqe_engine.reporting import Reporter, Silence
from aqe_engine.staging import staged
from aqe_engine.store.surveys import count_dropped

_EXAMPLES = 8
_EXAMPLES_OF_A_CHANGE = 4
_FOLDERS = re.compile(r"(?<![\w:/\\.<])(?:[A-Za-z]:|~|\\)?[\\/](?:[^\s\\/,;][^\\/,;:\n]*[\\/])+")

Facts = dict[str, Any]


def write_report(
    review: str | Path,
    output: str | Path,
    *,
    zones: ZoneSource | None = None,
    zone_field: str | None = None,
    before: str | Path | None = None,
    title: str | None = None,
    rasters: Sequence[str | Path] = (),
    overwrite: bool = False,
    report: Reporter | None = None,
) -> None:
    """Write a review's report to an .html file. The keywords are the options of `aqe report`."""
    output = Path(output)
    report = report or Reporter()
    named = [str(raster) for raster in rasters]
    if output.suffix.lower() not in (".html", ".htm"):
        raise AqeError(f"A report is a web page, so {output.name} must end in .html. A browser can print it as a PDF.")
    check_output(output, [review, before, *named], overwrite=overwrite)
    with ExitStack() as stack:
        survey = stack.enter_context(Survey(Path(review), named))
        earlier = stack.enter_context(Survey(Path(before), named, survey.plane)) if before else None
        facts = _gather(survey, earlier, zones, zone_field, report)
    page = _template().render(facts, title=title or Path(review).stem, version=__version__, today=datetime.date.today())
    with staged(output) as stand_in:
        stand_in.write_text(page, encoding="utf-8", errors="replace")
        refuse_existing(output, overwrite=overwrite)


def _gather(
    survey: Survey, earlier: Survey | None, zones: ZoneSource | None, zone_field: str | None, report: Reporter
) -> Facts:
    totals = count(survey.path, rasters=survey.named_rasters, report=report)
    by_zone = totals[:0]
    if zones is not None or zone_field:
        by_zone = count(survey.path, zones, zone_field, rasters=survey.named_rasters, report=report)
    found = totals[(totals["boxes"] > 0) | (totals["high"] > 0)].sort_values("boxes", ascending=False, kind="stable")
    colours = class_colours(map(class_key, found["class"]))

    report.progress("Drawing", 0, 1)
    rows = survey.layer[(survey.layer["status"] != schema.REJECTED) & (survey.layer["class"] != "")]
    keys = rows["class"].map(class_key).to_numpy(object)
    boxes = survey.boxes(rows)
    sheet = MapSheet(survey, boxes, [] if zones is None else _zones_on_plane(survey, zones, zone_field))
    classes = []
    for total in _records(found):
        key = class_key(total["class"])
        classes.append(total | _describe_class(survey, rows[keys == key], boxes[keys == key], colours[key]))
    return {
        "date": survey.date,
        "classes": classes,
        "legend": [(each["class"], each["colour"]) for each in classes],
        "not_found": totals["class"][~totals["class"].isin(found["class"])].tolist(),
        "zones": _records(by_zone[by_zone["class"].isin(found["class"] if len(found) else totals["class"])]),
        "map": sheet.with_boxes(boxes, np.array([colours.get(key) for key in keys], object), list(colours.values())),
        "change": earlier and _describe_change(earlier, survey, sheet, report),
        "effort": _describe_effort(survey),
        "sources": [_describe_sources(each) for each in (earlier, survey) if each],
    }


def _zones_on_plane(survey: Survey, source: ZoneSource, field: str | None) -> list[tuple[str, shapely.Geometry]]:
    zones = read_zones(source, field, Silence())
    shapes, _ = place_zones(zones, survey.crs, survey.to_own_crs(shapely.get_coordinates(survey.footprint.convex_hull)))
    return list(zip(zones["zone"], survey.on_plane(shapes), strict=True))


def _describe_class(survey: Survey, rows: geopandas.GeoDataFrame, boxes: Array, colour: str) -> Facts:
    """The examples run evenly from the surest box to the most doubtful, so that they do not flatter."""
    confidence = rows["confidence"].where(rows["status"] == schema.UNREVIEWED).to_numpy()
    examples = [
        {
            "picture": chip(survey, boxes[index], colour),
            "confidence": None if np.isnan(confidence[index]) else confidence[index],
        }
        for index in _evenly(np.argsort(-np.nan_to_num(confidence, nan=2), kind="stable"), _EXAMPLES)
    ]
    headings = int(rows["heading_deg"].count())
    return {
        "colour": colour,
        "lengths": histogram(rows["length_m"].to_numpy()),
        "widths": histogram(rows["width_m"].to_numpy()),
        "rose": rose(rows["heading_deg"].to_numpy(), 360) if headings else rose(rows["azimuth_deg"].to_numpy(), 180),
        "headings": headings,
        "examples": examples,
    }


def _describe_change(before: Survey, after: Survey, sheet: MapSheet, report: Reporter) -> Facts:
    changes = compare_surveys(before, after, report)
    boxes = after.boxes(changes)
    earlier_boxes = boxes.copy()
    earlier_centres = after.to_own_crs(boxes[:, CENTRE]) - changes[["shift_x", "shift_y"]].to_numpy()
    earlier_boxes[:, CENTRE] = after.plane.from_crs(earlier_centres, after.crs)
    examples = [
        {
            "change": change,
            "class": changes["class"][index],
            "before": chip(before, earlier_boxes[index], CHANGE_COLOURS[GONE] if change == GONE else None),
            "after": chip(after, boxes[index], None if change == GONE else CHANGE_COLOURS[change]),
        }
        for change in (GONE, NEW, MOVED)
        for index in _evenly(np.flatnonzero(changes["change"] == change), _EXAMPLES_OF_A_CHANGE)
    ]
    spellings = {class_key(name): name for name in changes["class"].unique()}
    table = pd.crosstab(changes["class"].map(class_key).map(spellings), changes["change"])
    is_decided = changes["status"] != schema.UNREVIEWED
    colours = changes["change"].map(CHANGE_COLOURS).to_numpy(object)
    return {
        "since": before.date,
        "colours": CHANGE_COLOURS,
        "counts": table.reindex(columns=list(CHANGE_COLOURS), fill_value=0).to_dict("index"),
        "decided": int(is_decided.sum()),
        "waiting": int((~is_decided & (changes["change"] != STAYED)).sum()),
        "map": sheet.with_boxes(boxes, colours, list(CHANGE_COLOURS.values())[::-1]),
        "examples": examples,
    }


def _describe_effort(survey: Survey) -> Facts:
    checked = shapely.union_all(survey.on_plane(np.array(list(survey.coverage.checked.values()), object)))
    return {
        "statuses": survey.layer["status"].value_counts().reindex(schema.STATUSES, fill_value=0).to_dict(),
        "kept": int(((survey.layer["status"] == schema.UNREVIEWED) & survey.layer["auto_decision"].notna()).sum()),
        "dropped": count_dropped(survey.path),
        "checked_share": checked.area / survey.seen.area if survey.seen.area else 0,
    }


def _describe_sources(survey: Survey) -> Facts:
    """A model's card may name the folders that it was trained from, which are not for a report's readers."""
    cards = {(run.card.name, run.card.terms) for run in survey.runs.values()}
    return {
        "date": survey.date,
        "rasters": [raster.scene.name for raster in survey.rasters],
        "pixel_m": survey.pixel if survey.plane.is_in_metres else None,
        "models": [(_FOLDERS.sub("", name), _FOLDERS.sub("", terms)) for name, terms in sorted(cards)],
    }


def _evenly(items: Array, count: int) -> Array:
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _records(table: geopandas.GeoDataFrame) -> list[Facts]:
    plain = table.drop(columns=table.geometry.name).astype(object)
    return plain.where(plain.notna(), None).to_dict("records")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["whole"] = lambda number: "–" if number is None else f"{number:,.0f}"
    environment.filters["percent"] = _percent
    environment.filters["period"] = lambda dates: dates.replace("/", " to ")
    return environment.from_string((resources.files(__package__) / "report.html").read_text(encoding="utf-8"))


def _percent(share: float | None) -> str:
    """Rounding must not make all of nearly all, or none of a little."""
    if share is None:
        return "–"
    if 0 < share < 0.005 or 0.995 <= share < 0.9999:
        return "<1\N{NO-BREAK SPACE}%" if share < 0.5 else ">99\N{NO-BREAK SPACE}%"
    return f"{100 * share:.0f}\N{NO-BREAK SPACE}%"

"""The report to hand over."""

import base64
import re
import shutil
from html import unescape

import cv2
import geopandas
import numpy as np
import pytest
import shapely

import aqe_engine
from aqe_engine.analysis.charts import histogram, rose
from support.car_park import CARS, GRID, add_boxes, append, execute, on_map, review, scene
from support.command import fails, succeeds
from support.places import ROOT, SAMPLE
from support.rasters import UTM

MARKUP = '<script>alert("1")</script> {{ 7 * 7 }}'


def page_of(path, *options):
    succeeds("report", path, "-o", path.with_suffix(".html"), *options)
    return path.with_suffix(".html").read_text(encoding="utf-8")


def table(page, name):
    body = page.split(f'id="{name}"')[1].split("</table>")[0]
    rows = [re.findall(r"<td.*?>(.*?)</td>", row, re.DOTALL) for row in body.split("<tr>")]
    return [[" ".join(unescape(re.sub("<.*?>", "", cell)).split()) for cell in row] for row in rows if row]


def pixels_box(left, top, right, bottom):
    return shapely.box(*(GRID @ (left, bottom)), *(GRID @ (right, top)))


def test_it_tells_counts_changes_and_effort(tmp_path):
    before = review(tmp_path / "may.gpkg", CARS, options=("--date", "2026-05-02"))
    after = review(tmp_path / "june.gpkg", CARS[2:], status=["rejected"] + ["accepted"] * 45)
    append(after, "checked_areas", [pixels_box(0, 0, 400, 200)], {"classes": '["small-vehicle"]', "run": 1})
    zones = {"name": ["north", "away"], "geometry": [pixels_box(10, 10, 390, 120), pixels_box(900, 0, 990, 90)]}
    geopandas.GeoDataFrame(zones, crs=UTM).to_crs(4326).to_file(tmp_path / "zones.geojson")
    page = page_of(after, "--before", before, "--zones", tmp_path / "zones.geojson")
    assert table(page, "totals")[0][:3] == ["small-vehicle", "45", "45"]
    assert table(page, "zones") == [
        ["north", "small-vehicle", "9", "9", "exact", "100 %", "a full check"],
        ["away", "small-vehicle", "–", "–", "–", "0 %", "not searched"],
    ]
    assert table(page, "changes") == [["small-vehicle", "2", "0", "0", "1", "45"]]
    assert table(page, "effort") == [["0", "45", "0", "1", "0", "50 %"]]
    assert "since 2026-05-02" in page
    assert "median 4.5" in page


def test_the_rose_shows_headings_where_there_are_some(tmp_path):
    page = page_of(review(tmp_path / "a.gpkg", CARS[:12], heading_deg=[345.5] * 9 + [np.nan] * 3))
    assert re.findall(r"rotate\((\d+)\) scale", page) == ["350"]
    assert "Heading, known for 9 of 12" in page


def test_the_map_draws_a_box_where_its_object_is(tmp_path):
    page = page_of(review(tmp_path / "one.gpkg", [(100, 300, 18, 8, 0)]))
    jpeg = base64.b64decode(re.search(r'base64,([^"]+)"', page)[1])
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)
    grey = picture.min(2)[len(picture) // 20 : -len(picture) // 20, len(picture) // 20 : -len(picture) // 20]
    car = np.argwhere(grey > 220).mean(0) + len(picture) // 20
    outline = np.argwhere(picture[..., 0] - picture[..., 2] > 150).mean(0)
    assert outline == pytest.approx(car, abs=4)
    assert outline / len(picture) == pytest.approx((0.74, 0.26), abs=0.02)


def test_text_stays_text_and_nothing_leads_outside_the_page(tmp_path):
    path = review(tmp_path / "yard.gpkg", CARS[:6])
    add_boxes(path, on_map(CARS[6:7]), **{"class": MARKUP})
    terms = rf"{MARKUP} From {tmp_path}/My labels/set.gpkg and C:\Users\Zoë B\x.tif; see https://example.org/a/terms"
    execute(path, "UPDATE runs SET card = json_set(card, '$.terms', ?, '$.name', ?)", terms, str(tmp_path / "mine"))
    zones = geopandas.GeoDataFrame({"name": [MARKUP]}, geometry=[pixels_box(0, 0, 400, 400)], crs=UTM)
    aqe_engine.report(path, tmp_path / "report.html", zones=zones, title=MARKUP)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert table(page, "zones")[0][:2] == [MARKUP, MARKUP]
    assert "From set.gpkg and x.tif; see https://example.org/a/terms" in page
    assert tmp_path.name not in page
    assert {address[:11] for address in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:image/"}


def test_an_empty_review_of_a_picture_has_a_report(tmp_path):
    picture = scene([])._replace(transform=None, crs=None).write(tmp_path / "picture.tif")
    succeeds("new", picture, "-o", tmp_path / "empty.gpkg")
    page = page_of(tmp_path / "empty.gpkg")
    assert "holds no objects" in page
    assert 'class="scale"' not in page


def test_a_review_of_the_first_release_has_a_report(tmp_path):
    old = tmp_path / "old.gpkg"
    shutil.copy(ROOT / "tests/fixtures/review-v1.gpkg", old)
    assert "non-commercial" in page_of(old, "--raster", SAMPLE)
    assert old.read_bytes() == (ROOT / "tests/fixtures/review-v1.gpkg").read_bytes()


def test_only_a_page_is_written_and_only_when_asked_is_one_replaced(tmp_path):
    path = review(tmp_path / "yard.gpkg", [])
    assert "must end in .html" in fails("report", path, "-o", tmp_path / "yard.pdf")
    (tmp_path / "yard.html").write_text("mine")
    assert "already exists" in fails("report", path, "-o", tmp_path / "yard.html")
    assert page_of(path, "--overwrite").lstrip().startswith("<!doctype html>")


def test_charts_hold_every_value():
    values = np.array([4.1, 4.4, 4.6, 12.0, np.nan])
    bars = histogram(values)
    assert (np.multiply(bars.heights, bars.most) == np.histogram(values[:4], bars.edges)[0]).all()
    assert rose(np.array([179.0, 1.0, 2.0, 3.0, 90.0, np.nan]), 180) == [(0, 1), (90, 0.5), (180, 1), (270, 0.5)]
    assert rose(np.array([359.0, 1.0, 2.0, 3.0, 270.0, np.nan]), 360) == [(0, 1), (270, 0.5)]

"""What the plugin adds to a job's time: Processing and the panel against the plain `aqe` command, in the QGIS desktop.

    IMAGES=FOLDER scripts/test-plugin -q -s --import-mode=importlib benchmarks/processing.py

The small input is the sample. The large ones are a mosaic of the pictures in FOLDER, and a review. MEGAPIXELS and
BOXES change their sizes, and REPEATS the turns. The import mode keeps this file apart from QGIS's own `processing`.
"""

import itertools
import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import processing
import pytest
from desktop import ENGINE_PYTHON, ROOT, SAMPLE, add_raster, click, settle, wait_until
from qgis.PyQt.QtWidgets import QApplication

from benchmarks.click_to_layer import time_one_click, wait_for_warm_engine
from benchmarks.review_queue import build

pytest_plugins = ["desktop_fixtures"]

MEGAPIXELS = float(os.environ.get("MEGAPIXELS", 150))
BOXES = int(os.environ.get("BOXES", 200_000))
REPEATS = int(os.environ.get("REPEATS", 3))


def seconds_for(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def aqe(*arguments):
    subprocess.run([ENGINE_PYTHON.with_name("aqe"), *arguments], env={}, check=True, capture_output=True)


def write_mosaic(path):
    program = "import sys, pathlib, mosaic; mosaic.write_mosaic(*map(pathlib.Path, sys.argv[1:3]), float(sys.argv[3]))"
    command = [ENGINE_PYTHON, "-c", program, Path(os.environ["IMAGES"]).resolve(), path, str(MEGAPIXELS)]
    subprocess.run(command, cwd=ROOT / "benchmarks", env={}, check=True)
    return path


def report(title, times):
    medians = {way: statistics.median(seconds) for way, seconds in times.items()}
    print(f"\n{title}, median of {REPEATS}")
    for way, seconds in medians.items():
        print(f"  {way:44}{seconds:7.2f} s{seconds / medians['aqe']:7.2f} ×")


@pytest.mark.parametrize("large", [False, True])
def test_detect(dock, iface, project, canvas, home, large):
    raster = write_mosaic(home / "mosaic.tif") if large else SAMPLE
    outputs = (str(home / f"{number}.gpkg") for number in itertools.count())
    times = defaultdict(list)
    wait_until(lambda: dock.engine.facts)
    for _ in range(REPEATS):
        iface.newProject(False)
        project.setPresetHomePath(str(home))
        layer = add_raster(iface, raster)
        wait_for_warm_engine(dock, canvas)
        times["aqe"].append(seconds_for(aqe, "detect", raster, "-o", next(outputs)))
        with_candidates = ("detect", raster, "-o", next(outputs), "--candidate-score", "0.1")
        times["aqe, with candidates as the plugin asks"].append(seconds_for(aqe, *with_candidates))
        times["Processing"].append(seconds_for(processing.run, "aqe:detect", {"INPUT": layer, "OUTPUT": next(outputs)}))
        result_s, drawn_s = time_one_click(dock, canvas)
        times["panel, to the result"].append(result_s)
        times["panel, to the drawn layer"].append(drawn_s)
    boxes = dock.review.workbench.session.layers.detections.featureCount()
    report(f"Detect {boxes:,} boxes in {layer.width() * layer.height() / 1e6:.1f} megapixels", times)


@pytest.mark.parametrize("large", [False, True])
def test_export(dock, canvas, sample, home, large):
    build(home / "large.gpkg", home / "small.gpkg", BOXES if large else 1)
    review = home / ("large.gpkg" if large else "small.gpkg")
    outputs = (str(home / f"{number}.geojson") for number in itertools.count())
    times = defaultdict(list)
    dock.review.open(review)
    layer = dock.review.workbench.session.layers.detections
    dock.review.export_action.trigger()
    dialog = wait_until(QApplication.activeModalWidget)

    def export_in_dialog():
        click(dialog.export_button)
        while dialog.panel.task is not None:
            settle(2)
        assert not dialog.panel.error.text()

    for _ in range(REPEATS):
        wait_for_warm_engine(dock, canvas)
        times["aqe"].append(seconds_for(aqe, "export", review, "-o", next(outputs)))
        values = {"INPUT": layer, "OUTPUT": next(outputs)}
        times["Processing"].append(seconds_for(processing.run, "aqe:exportresults", values))
        dialog.output.setFilePath(next(outputs))
        times["panel"].append(seconds_for(export_in_dialog))
    dialog.close()
    report(f"Export {layer.featureCount():,} boxes to GeoJSON", times)

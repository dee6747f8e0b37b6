"""How quickly the review workbench answers with 20,000 and with 500,000 boxes, in the QGIS desktop.

    scripts/test-plugin -s -o python_functions=main benchmarks/review_queue.py

The scene is the sample laid side by side, each copy with the boxes that the engine finds in it. For each action it
prints the time until its result is there, and the longest pause in which the window could not answer. Beside each is
the CPU time that went into it (of all threads, and of the window's), which other programs do not lengthen.
The engine describes the 20,000 boxes. The 500,000 get made-up features, which take as long to learn from.
With AQE_BULK=1 it also finishes the rest, merges a second run of all boxes, and undoes both, which takes minutes.
"""

import json
import math
import os
import random
import resource
import shutil
import subprocess
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import pytest
from desktop import ENGINE_PYTHON, ROOT, SAMPLE, settle
from osgeo import gdal
from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QDockWidget
from qgis.utils import iface

from aqe_plugin.aqe_contract.schema import DETECTIONS, RUNS
from aqe_plugin.review.core.listing import ANGLE, MISTAKES
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.describer import cache_folder
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.review.store.records import Detection
from aqe_plugin.review.store.tables import writing

MOST_DESCRIBED = 20_000
FOLDER = ROOT / "build/review_queue"


def build(large: Path, small: Path, count: int) -> None:
    """Write the review of the sample to `small`, and one of `count` boxes to `large`."""
    detect = [ENGINE_PYTHON, "-I", "-m", "aqe_engine", "detect", SAMPLE, "-o", small, "--overwrite"]
    subprocess.run(detect, env={}, check=True, capture_output=True)
    review = Review(Path(shutil.copy(small, large.with_name("growing.gpkg"))))
    chance = random.Random(0)
    sample = gdal.Open(str(SAMPLE))
    west, pixel_x, _, north, _, pixel_y = sample.GetGeoTransform()
    width = sample.RasterXSize
    height = sample.RasterYSize
    with writing(review.path) as tables:
        boxes = [Detection(DETECTIONS, row) for row in tables.rows(DETECTIONS)]
        side = math.ceil(math.sqrt(count / len(boxes)))
        classes = review.latest_run.classes
        for number in range(len(boxes), count):
            copy, index = divmod(number, len(boxes))
            geometry = boxes[index].geometry
            geometry.translate(copy % side * width * pixel_x, copy // side * height * pixel_y)
            varied = {
                "class": classes[min(int(chance.expovariate(0.5)), len(classes) - 1)],
                "score": chance.uniform(0.3, 1),
                "angle_sigma_deg": chance.lognormvariate(1, 0.7),
            }
            tables.insert(DETECTIONS, boxes[index].values() | varied | {"geom": review.blob(geometry)})
            tables.edits.clear()
        run = next(tables.rows(RUNS))
        view = json.dumps(json.loads(run["view"]) | {"checksum": None})
        tables.update(RUNS, run, {"source": large.with_suffix(".vrt").name, "relative_source": None, "view": view})
    mosaic = gdal.GetDriverByName("VRT").Create(
        str(large.with_suffix(".vrt")), side * width, side * height, 1, gdal.GDT_UInt16
    )
    mosaic.SetGeoTransform((west, pixel_x, 0, north, 0, pixel_y))
    mosaic.SetProjection(sample.GetProjection())
    for copy in range(side * side):
        size = f'xSize="{width}" ySize="{height}"'
        source = (
            f'<SimpleSource><SourceFilename>{SAMPLE}</SourceFilename><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{copy % side * width}" yOff="{copy // side * height}" {size}/></SimpleSource>'
        )
        mosaic.GetRasterBand(1).SetMetadataItem("source", source, "new_vrt_sources")
    mosaic.GetRasterBand(1).SetStatistics(0, 2047, 300, 200)
    review.path.rename(large)


def measure(label: str, action, is_done=lambda: True, repeats: int = 1) -> None:
    """Time an action, and watch for pauses until the map has been drawn."""
    waits = []
    work = []
    beats = []
    heart = QTimer(interval=2, timeout=lambda: beats.append((time.perf_counter(), time.thread_time())))
    heart.start()
    for _ in range(repeats):
        settle(5)
        start = time.perf_counter()
        start_cpu = time.process_time()
        action()
        while not is_done():
            settle(2)
        waits.append(time.perf_counter() - start)
        work.append(time.process_time() - start_cpu)
        settle(30)
        while iface.mapCanvas().isDrawing():
            settle(5)
    heart.stop()
    pause, own = (max(b[clock] - a[clock] for a, b in pairwise(beats)) for clock in (0, 1))
    figures = (median(waits), max(waits), median(work), pause, own)
    print(f"{label:<34}" + "".join(f"{1000 * seconds:>10.0f}" for seconds in figures))


def peak_memory_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def make_up_features(session) -> None:
    session.describer.folder.mkdir(parents=True, exist_ok=True)
    for number, keys in enumerate(np.array_split(session.index.boxes.keys, 50)):
        part = np.empty(len(keys), [("key", "<u8"), ("features", "<f2", 320)])
        part["key"] = keys
        part["features"] = np.random.default_rng(number).random(part["features"].shape, np.float32)
        np.save(session.describer.folder / f"made-up-{number}.part.npy", part)


@pytest.mark.parametrize("count", [20_000, 500_000])
def main(count: int, monkeypatch) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    large = FOLDER / f"{count}.gpkg"
    small = FOLDER / "small.gpkg"
    if not large.exists():
        build(large, small, count)
    path = Path(shutil.copy(large, FOLDER / "reviewed.gpkg"))
    shutil.rmtree(cache_folder(path.resolve()), ignore_errors=True)
    monkeypatch.setenv("AQE_PYTHON", str(ENGINE_PYTHON) if count <= MOST_DESCRIBED else "")
    iface.mainWindow().setGeometry(0, 0, 1366, 768)
    page = ReviewPage(iface)
    dock = QDockWidget()
    canvas = iface.mapCanvas()
    dock.setWidget(page)
    page.setMinimumWidth(340)
    iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
    # As after a detection, the project is not empty, so that QGIS does not zoom out to draw every box.
    iface.addRasterLayer(str(SAMPLE))
    settle(1000)

    def key(name: str, modifier=Qt.KeyboardModifier.NoModifier):
        return lambda: QTest.keyClick(page, getattr(Qt.Key, f"Key_{name}"), modifier)

    def is_listed() -> bool:
        return not page.workbench.queue.loading

    def has_learnt() -> bool:
        return not (session.learning.busy or queue.busy)

    def decide_many(start: int, stop: int) -> None:
        for first, decide in ((start, session.selection.accept), (start + 1, session.selection.reject)):
            session.selection.select(session.selection.read(queue.fids[first:stop:2]))
            decide()

    print(f"\n{f'{count:,} boxes; milliseconds':<34}{'median':>10}{'longest':>10}{'CPU':>10}{'pause':>10}{'CPU':>10}")
    measure("open, until the queue is listed", lambda: page.open(path), is_listed)
    workbench = page.workbench
    queue = workbench.queue
    session = workbench.session
    sweep = session.sweep
    if count <= MOST_DESCRIBED:
        engine_before = resource.getrusage(resource.RUSAGE_CHILDREN)
        measure("then until the first features", lambda: None, lambda: session.learning.has_features)
        measure("then until all of them", lambda: None, lambda: not session.describer.busy and has_learnt())
        settle(2000)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(engine_before[:2])
        print(f"The engine described {count / seconds:.0f} boxes a second of CPU time.")
    else:
        make_up_features(session)
        measure("take up cached features", session.learning.update, has_learnt)
    canvas.freeze(True)  # so that the CPU time is the learning's
    for start, stop in ((0, 100), (100, 1000)):
        measure(f"decide {stop - start} at once", partial(decide_many, start, stop), has_learnt)
        queue.go(stop)
        measure(f"reject and learn, after {stop:,}", key("X"), has_learnt, 5)
    measure("save the confidences", session.saver.save)
    canvas.freeze(False)
    measure("next box", key("Right"), repeats=20)
    drawn = []
    canvas.mapCanvasRefreshed.connect(lambda: drawn.append(True))
    measure("next box, until the map is drawn", lambda: (drawn.clear(), key("Right")()), lambda: drawn, 20)
    for label, name in (("accept and move on", "A"), ("reject and move on", "X"), ("turn", "E")):
        measure(label, key(name), repeats=20)
    measure("undo", key("Z", Qt.KeyboardModifier.ControlModifier), repeats=20)
    measure("show similar", key("S"), is_listed)
    key("1")()
    measure("list all by angle", lambda: queue.refilter(order=ANGLE, cut_deg=0), is_listed)
    measure("list all by likely mistakes", lambda: queue.refilter(order=MISTAKES), is_listed)
    corner = workbench.session.layers.detections.extent().scaled(0.2).asWktPolygon()
    measure("list a 25th of the area", lambda: queue.refilter(area_wkt=corner), is_listed)
    measure("open the gallery", key("2"), workbench.gallery_panel.accept_page.isEnabled)
    measure("accept a page, until the next", key("Space"), workbench.gallery_panel.accept_page.isEnabled, 5)
    key("3")()
    workbench.sweep_panel.cell_size.setValue(150)
    measure("start a sweep of the whole scene", key("Space"), lambda: sweep.cell)
    measure("check a cell", key("Space"), repeats=10)
    measure("merge a run of the sample", lambda: page.merge(small), is_listed)
    undo = key("Z", Qt.KeyboardModifier.ControlModifier)
    measure("undo that merge", undo, is_listed)
    print(f"Peak memory: {peak_memory_mb():.0f} MB.")
    if os.environ.get("AQE_BULK"):
        measure("list everywhere", lambda: queue.refilter(area_wkt=None), is_listed)
        measure("finish the rest", lambda: session.prepare_finishing().finish(0.5), is_listed)
        measure("undo that", undo, is_listed)
        before_mb = peak_memory_mb()
        measure("merge a run of the whole scene", lambda: page.merge(large), is_listed)
        measure("undo that merge", undo, is_listed)
        measure("redo it", key("Y", Qt.KeyboardModifier.ControlModifier), is_listed)
        print(f"Peak memory went from {before_mb:.0f} MB to {peak_memory_mb():.0f} MB.")
    page.unload()
    iface.removeDockWidget(dock)
    iface.newProject(False)

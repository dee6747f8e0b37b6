"""From the click on Run to boxes drawn on the map, for a view of 2 megapixels, in the QGIS desktop.

    scripts/test-plugin -q -s benchmarks/click_to_layer.py

It borrows the plugin tests' desktop and fixtures, which is why pytest starts it.
"""

import statistics
import time

from desktop import add_raster, click, settle, wait_until
from panel import mosaic, rows, shown_detections

from aqe_plugin.dock.detect_form import MAP_VIEW

pytest_plugins = ["desktop_fixtures"]

MEGAPIXELS = 2
REPEATS = 7


def test_click_to_layer(dock, iface, canvas, tmp_path):
    raster = add_raster(iface, mosaic(tmp_path, 6))
    view_px = canvas.extent().area() / raster.rasterUnitsPerPixelX() ** 2
    canvas.zoomByFactor((MEGAPIXELS * 1e6 / view_px) ** 0.5)
    dock.detect.form.area.setCurrentIndex(MAP_VIEW)
    wait_until(lambda: dock.engine.facts)
    seconds = [time_one_click(dock, canvas) for _ in range(REPEATS)]
    engine_s, drawn_s = (statistics.median(column) for column in zip(*seconds, strict=True))
    print(f"\n{MEGAPIXELS} megapixels, {len(rows(dock.review.path))} boxes, median of {REPEATS}:")
    print(f"result after {engine_s:.2f} s, drawn after {drawn_s:.2f} s (first click {seconds[0][1]:.2f} s)")


def wait_for_warm_engine(dock, canvas):
    wait_until(lambda: dock.engine.spare and not canvas.isDrawing())
    settle(2000)


def time_one_click(dock, canvas):
    """Return the seconds until the engine's result, and until the boxes are drawn."""
    dock.detect.form.add_to_review.setChecked(False)
    wait_for_warm_engine(dock, canvas)
    earlier = set(shown_detections())
    moments = []

    def note_drawn():
        if set(canvas.layers()) & (set(shown_detections()) - earlier):
            moments.append(time.perf_counter())

    dock.engine.spare.succeeded.connect(lambda: moments.append(time.perf_counter()))
    canvas.mapCanvasRefreshed.connect(note_drawn)
    clicked = time.perf_counter()
    click(dock.detect.run_button)
    wait_until(lambda: len(moments) >= 2, 300)
    canvas.mapCanvasRefreshed.disconnect(note_drawn)
    return moments[0] - clicked, moments[1] - clicked

"""Waiting for a merge with the window alive and the review held still."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

from qgis.core import QgsCoordinateTransform, QgsProject
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtWidgets import QProgressDialog, QPushButton

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.merge import Merged, merge
from aqe_plugin.review.core.review import Review

# A merge that is over in this time shows no dialog.
UNNOTICED_S = 0.1


def merge_patiently(review: Review, fresh: Review, canvas: QgsMapCanvas) -> Merged:
    review.prepare_to_write()
    stop = Event()
    transform = QgsCoordinateTransform(fresh.ground.crs, review.ground.crs, QgsProject.instance())
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(merge, review, fresh, transform, stop)
        if wait([future], UNNOTICED_S).not_done:
            dialog = QProgressDialog("Merging the new boxes into the review…", "Cancel", 0, 0, canvas.window())
            dialog.setWindowTitle("AQE Detector")
            # The analyst may be pressing Space at this moment, and does not mean Cancel.
            dialog.setCancelButton(QPushButton("Cancel", focusPolicy=Qt.FocusPolicy.NoFocus, autoDefault=False))
            watch = QTimer(dialog, interval=30, timeout=lambda: future.done() and dialog.accept())
            watch.start()
            # The map must not be drawn from a half-merged file.
            canvas.freeze(True)
            cancelled = not dialog.exec()
            stop.set()
            wait([future])
            dialog.deleteLater()
            canvas.freeze(False)
            canvas.refresh()
            if cancelled and future.exception():
                raise Refusal("The merge was cancelled, and the review is as it was.")
    merged = future.result()
    review.take_up_merge()
    return merged

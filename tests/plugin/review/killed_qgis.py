"""Run by `qgis --code`: turns box after box in the review REVIEW, noting each key that has returned, until killed."""

import os
import sys
from pathlib import Path

from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.utils import iface

sys.path.insert(0, os.getcwd())  # noqa: PTH109
from aqe_plugin.review.page import ReviewPage

page = ReviewPage(iface)
page.open(Path(os.environ["REVIEW"]))


def correct_one():
    if detection := page.workbench.session.selection.single:
        QTest.keyClick(page, Qt.Key.Key_E)
        with page.path.with_suffix(".log").open("a") as log:
            print(detection.fid, file=log)
    QTest.keyClick(page, Qt.Key.Key_A)


timer = QTimer(timeout=correct_one)
timer.start(0)

import shutil
import subprocess
from pathlib import Path

import pytest
from desktop import ENGINE_PYTHON, SAMPLE, settle, wait_until
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QDockWidget
from review.made_up import Place, Thing

from aqe_plugin.review.core.listing import ANGLE
from aqe_plugin.review.page import ReviewPage


@pytest.fixture(scope="session")
def aqe():
    def run(*arguments):
        command = [ENGINE_PYTHON, "-I", "-m", "aqe_engine", *map(str, arguments)]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(scope="session")
def _detected(aqe, tmp_path_factory):
    path = tmp_path_factory.mktemp("detected") / "rotterdam.gpkg"
    aqe("detect", SAMPLE, "-o", path, "--candidate-score", "0.1")
    return path


@pytest.fixture
def detected(_detected, tmp_path):
    """What the engine finds in the sample scene."""
    return Path(shutil.copy(_detected, tmp_path))


@pytest.fixture
def place():
    return Place()


@pytest.fixture(scope="session")
def _cars(tmp_path_factory):
    things = [Thing(15 * n - 80, 60, sigma=n, score=0.3 + n / 20) for n in range(1, 11)]
    things.append(Thing(0, -50, sigma=25, name="tank", score=0.31, width=10))
    candidates = [Thing(-60, 20, score=0.15), Thing(-30, 20, score=0.25)]
    return Place().write(tmp_path_factory.mktemp("cars") / "cars.gpkg", things, candidates)


@pytest.fixture
def cars(_cars, tmp_path):
    """Ten cars in a row, whose fids are their σ in degrees, then a doubtful tank; and two candidates."""
    return shutil.copytree(_cars.parent, tmp_path, dirs_exist_ok=True) / _cars.name


@pytest.fixture
def page(iface, project):
    """The page in a dock of the size that it has on a laptop."""
    page = ReviewPage(iface)
    dock = QDockWidget("AQE Detector")
    dock.setWidget(page)
    page.setFixedWidth(340)
    page.setMaximumHeight(560)
    iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
    settle()
    yield page
    page.unload()
    iface.removeDockWidget(dock)
    dock.deleteLater()


@pytest.fixture
def start(page):
    """Open a review, and return its workbench once the queue is listed: by angle, unless `order` is None."""

    def start(path, order=ANGLE):
        assert page.open(path)
        if order:
            page.workbench.queue.refilter(order=order)
        wait_until(lambda: not page.workbench.queue.loading)
        settle()
        return page.workbench

    return start

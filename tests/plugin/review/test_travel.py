"""A review finds its raster after either has moved."""

import shutil

import pytest
from desktop import SAMPLE, screenshot, settle
from qgis.PyQt.QtWidgets import QFileDialog, QPushButton
from review.analyst import messages, rows

from aqe_plugin.inputs.rasters import review_rasters


def shown_file(workbench):
    return workbench.session.rasters.raster(workbench.session.review.latest_run).source()


@pytest.fixture
def job(aqe, tmp_path):
    for folder in ("imagery/may", "results"):
        (tmp_path / "job" / folder).mkdir(parents=True)
    aqe("new", shutil.copy(SAMPLE, tmp_path / "job/imagery/may"), "-o", tmp_path / "job/results/a.gpkg")
    return tmp_path / "job"


def test_a_copied_folder_uses_its_own_imagery(start, job, tmp_path, project):
    copy = shutil.copytree(job, tmp_path / "copy")
    assert shown_file(start(copy / "results/a.gpkg")) == str(copy / "imagery/may/rotterdam.tif")
    assert review_rasters([copy / "results/a.gpkg"], project).arguments == []


def test_a_located_raster_is_remembered_in_the_review(page, start, cars, iface, tmp_path, project, monkeypatch):
    (tmp_path / "archive").mkdir()
    moved = cars.with_name("scene.tif").rename(tmp_path / "archive/renamed.tif")
    start(cars)
    screenshot("locate")

    def locate(path):
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        (offer,) = (item for item in iface.messageBar().items() if "is missing" in item.text())
        next(each for each in offer.findChildren(QPushButton) if each.text() == "Locate…").click()
        settle(200)

    locate(SAMPLE)
    assert "shows other ground" in messages()
    locate(moved)
    assert "is missing" not in messages()
    assert shown_file(page.workbench) == str(moved)
    assert rows(cars, "runs")[0]["relative_source"] == "archive/renamed.tif"

    iface.newProject(False)
    assert shown_file(start(cars)) == str(moved)

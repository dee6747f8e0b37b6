"""Reviews of a raster whose address is signed."""

import subprocess
import zipfile
from pathlib import Path

import pytest
from desktop import ENGINE_PYTHON
from qgis.core import QgsRasterLayer
from review.analyst import messages, rows
from review.made_up import Thing


@pytest.fixture
def server(place, tmp_path, project):
    """The address of a server of scene.tif. It has its own process, as GDAL may wait with Python's lock held."""
    folder = tmp_path / "served"
    folder.mkdir()
    place.write(folder / "painted.gpkg")
    command = [ENGINE_PYTHON, "-I", Path(__file__).with_name("raster_server.py")]
    with subprocess.Popen(command, cwd=folder, env={}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        project.clear()
        process.kill()


@pytest.mark.parametrize("stored", ["", "?sig=SECRET/1"], ids=["redacted", "from the first release"])
def test_reopening_asks_for_the_raster_and_then_finds_its_layer(start, server, place, tmp_path, project, stored):
    path = place.write(tmp_path / "a.gpkg", [Thing(0, 0)], source=f"{server}/may/scene.tif{stored}")
    session = start(path).session
    run = session.review.latest_run
    assert "Add it to the project again" in messages()
    assert not (tmp_path / "served/requests.log").exists()
    project.write(str(tmp_path / "job.qgz"))
    with zipfile.ZipFile(tmp_path / "job.qgz") as saved:
        assert b"SECRET" not in saved.read("job.qgs") + messages().encode()

    assert project.addMapLayer(QgsRasterLayer(f"/vsicurl/{server}/june/scene.tif?sig=other", "june")).isValid()
    assert session.rasters.raster(run) is None
    layer = project.addMapLayer(QgsRasterLayer(f"/vsicurl/{server}/may/scene.tif?sig=fresh", "may"))
    assert session.rasters.raster(run) is layer


def test_runs_match_whatever_their_signatures_and_a_merge_writes_none(page, start, server, place, tmp_path):
    source = f"{server}/scene.tif"
    path = place.write(tmp_path / "a.gpkg", [Thing(0, 0)], source=f"{source}?sig=first")
    start(path)
    signed = source.replace("//", "//ann:SECRET@") + "?sig=SECRET"
    assert page.merge(place.write(tmp_path / "b.gpkg", [Thing(50, 0)], source=signed))
    assert [row["run"] for row in rows(path)] == [2]
    assert rows(path, "runs")[1]["source"] == source
    assert b"SECRET" not in path.read_bytes() + messages().encode()

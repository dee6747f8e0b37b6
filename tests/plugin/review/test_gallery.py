import pytest
from desktop import click, wait_until
from qgis.PyQt.QtGui import qGray
from qgis.PyQt.QtTest import QTest
from review.analyst import LEFT, MODIFIERS, PLAIN, messages, press, statuses
from review.made_up import Place, Thing

from aqe_plugin.review.gui.chips import CHIP_LENGTHS, CHIP_PX


def open_gallery(start, path):
    panel = start(path).gallery_panel
    press("2")
    wait_until(panel.accept_page.isEnabled, 20)
    return panel


@pytest.mark.parametrize("crs", ["EPSG:32631", "EPSG:4326", ""])
def test_a_chip_shows_its_object_upright(start, tmp_path, crs):
    things = [Thing(-40, 30, azimuth=30, length=40, width=12), Thing(40, -30, azimuth=110, length=40, width=12)]
    panel = open_gallery(start, Place(crs).write(tmp_path / "a.gpkg", things))
    assert len(panel.gallery.page) == 2
    for detection in panel.gallery.page:

        def is_white(right, ahead, chip=panel.chips.image(detection)):  # noqa: B008
            x, y = (round(CHIP_PX * (0.5 + metres / 40 / CHIP_LENGTHS)) for metres in (right, -ahead))
            return qGray(chip.pixel(x, y)) > 128

        assert all(is_white(right, ahead) for right in (-4, 4) for ahead in (-18, 18))
        assert not any(is_white(*spot) for spot in [(-8, 18), (8, 18), (-8, -18), (8, -18), (0, 22), (0, -22)])


def test_a_chip_of_few_pixels_is_centred_on_its_box(start, tmp_path):
    thing = Thing(0.5, 0.5, azimuth=0, length=7, width=3)
    panel = open_gallery(start, Place("").write(tmp_path / "a.gpkg", [thing]))
    chip = panel.chips.image(panel.gallery.page[0])
    white = [(x + 0.5, y + 0.5) for x in range(CHIP_PX) for y in range(CHIP_PX) if qGray(chip.pixel(x, y)) > 128]
    assert [sum(axis) / len(white) for axis in zip(*white)] == pytest.approx([CHIP_PX / 2] * 2, abs=1)


def test_reject_a_selection_then_accept_the_page(start, place, tmp_path):
    path = place.write(tmp_path / "a.gpkg", [Thing(n % 8 * 20 - 70, n // 8 * 20 - 50) for n in range(40)])
    panel = open_gallery(start, path)
    grid = panel.grid
    size = len(panel.gallery.page)
    assert 6 <= size < 40
    assert grid.viewport().rect().contains(grid.visualItemRect(grid.item(size - 1)))
    for row, held in ((1, PLAIN), (3, MODIFIERS["Ctrl"])):
        QTest.mouseClick(grid.viewport(), LEFT, held, grid.visualItemRect(grid.item(row)).center())
    press("X", "Space")
    assert "".join(status[0] for status in statuses(path)) == "arar" + "a" * (size - 4) + "u" * (40 - size)
    assert panel.gallery.start == size
    press("Ctrl+Z")
    assert (panel.gallery.start, statuses(path).count("accepted")) == (0, 0)
    wait_until(panel.reject_page.isEnabled, 20)
    click(panel.reject_page)
    assert statuses(path).count("rejected") == size


def test_a_page_that_cannot_be_seen_cannot_be_accepted(start, cars):
    cars.with_name("scene.tif").unlink()
    start(cars)
    press("2", "Space")
    assert set(statuses(cars)) == {"unreviewed"}
    assert "scene.tif is missing" in messages()

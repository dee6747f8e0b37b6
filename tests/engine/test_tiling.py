"""Where the tiles fall does not change what is found."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import aqe_engine
from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.imagery.scene import open_scene
from aqe_engine.inference.plan import plan_tiles
from aqe_engine.inference.postprocessing import PostProcessor, merge_seams
from aqe_engine.inference.tile_detector import TileDetector
from aqe_engine.inference.tile_reader import TileReader
from aqe_engine.inference.tiling import CELL_PX, MARGIN_PX, cut_tiles
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from support.matching import agreement
from support.places import reference
from support.rasters import sample

edges, lengths, limits = st.floats(0, 3000), st.floats(1, 6000), st.integers(384, 4096)


@given(edges, edges, lengths, lengths, limits, limits, st.sampled_from([1, 4]))
def test_cores_cover_the_bounds_exactly_once_with_context_at_seams(x, y, width, height, max_w, max_h, reduction):
    tiles = cut_tiles((x, y, x + width, y + height), max_w, max_h, reduction)
    cores = shapely.box(*np.array([tile.core for tile in tiles]).T)
    whole = shapely.union_all(cores)
    assert whole.area == shapely.area(cores).sum() == whole.envelope.area
    assert whole.covers(shapely.box(*np.divide((x, y, x + width, y + height), reduction)))
    for tile, core in zip(tiles, cores, strict=True):
        assert (tile.width, tile.height) == (tiles[0].width, tiles[0].height)
        assert tile.width <= max_w
        assert tile.height <= max_h
        assert not np.remainder([tile.left, tile.top, tile.width, tile.height, *tile.core], CELL_PX).any()
        window = shapely.box(tile.left, tile.top, tile.left + tile.width, tile.top + tile.height)
        assert window.covers(core.buffer(MARGIN_PX, join_style="mitre") & whole)


def test_a_whole_ship_beats_the_parts_that_two_tiles_saw_of_it():
    (coarse,), (upper, lower) = cut_tiles((0, 0, 900, 1800), 1024, 1024, 4), cut_tiles((0, 0, 900, 1800), 1024, 1024)
    sightings = [(upper, 720, 420, 0.7), (lower, 1100, 400, 0.7), (coarse, 900, 860, 0.6)]
    found = [
        (tile, np.array([([400, y, 120, px, 0], 0, score, 0.02, 0)], DETECTION)) for tile, y, px, score in sightings
    ]
    postprocessor = PostProcessor(Card(name="test", classes=(ObjectClass("ship"),)), 0.3, None)
    assert np.concatenate(list(merge_seams(found, postprocessor)))["box"].tolist() == [[400, 900, 120, 860, 0]]


@pytest.fixture(scope="module")
def tall_plan(tmp_path_factory):
    path = sample().repeated(1, 12).write(tmp_path_factory.mktemp("tall") / "a.tif")
    with open_scene(path) as scene:
        detector = TileDetector(scene, find_model("fast"), Options(tile_size=768), "cpu")
        yield plan_tiles(detector, shapely.box(0, 0, scene.width, scene.height))


def test_releasing_boxes_row_by_row_keeps_what_one_suppression_would(tall_plan):
    random, postprocessor, found = np.random.default_rng(0), tall_plan.detector.postprocessor, []
    for (tile,) in tall_plan.batches:
        boxes, side_px = np.zeros(40 if tile.reduction == 1 else 3, DETECTION), 40 * tile.reduction**2
        low, high = np.multiply(tile.core, tile.reduction).reshape(2, 2)
        boxes["box"] = random.uniform(
            (*low, side_px, side_px / 4, 0), (*high, 2 * side_px, side_px, 3), (len(boxes), 5)
        )
        boxes["score"] = random.uniform(0.3, 1, len(boxes))
        found.append((tile, boxes))
    released = list(merge_seams(found, postprocessor))
    at_once = postprocessor.suppress(np.concatenate([boxes for _, boxes in found]))
    assert sum(len(part) > 0 for part in released) > 1
    assert sorted(np.concatenate(released)["score"]) == sorted(at_once["score"])


@pytest.mark.parametrize("share_kept", [1, 0.7, 0])
def test_the_coarse_pass_gets_the_same_pixels_from_fine_tiles_as_from_the_file(tall_plan, share_kept, monkeypatch):
    scene, random = tall_plan.detector.scene, np.random.default_rng(0)
    reader, read, reads = TileReader(scene), scene.read, []
    monkeypatch.setattr(scene, "read", lambda *window: reads.append(window) or read(*window))
    for (tile,) in tall_plan.batches:
        if tile.reduction > 1:
            expected = read(*np.multiply(tile[:4], 4)).reshape(tile.height, 4, tile.width, 4, 3).mean((1, 3))
            assert np.abs(reader.read(tile) - expected).max() <= 0.5
        elif random.random() < share_kept:
            assert (reader.read(tile) == read(*tile[:4])).all()
            reads.pop()
    assert bool(reads) == (share_kept < 1)


@pytest.mark.parametrize("scene", ["sample", "car park"])
def test_tile_sizes_agree(scene, tmp_path, record_property):
    if scene == "sample":
        path = sample().repeated(3, 2).write(tmp_path / "a.tif")
    else:
        path = reference("data/rasters/scenes/vegas_parking_rgba_4326.tif")
    small, large = (aqe_engine.detect(path, tile_size=size).to_crs(3857) for size in (768, 2048))
    record_property("agreement", agreement(small, large))
    assert agreement(small, large) >= 0.99
    assert len(small) == pytest.approx(len(large), rel=0.03)

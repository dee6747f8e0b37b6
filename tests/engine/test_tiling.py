"""Where the tiles fall does not change what is found."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import aqe_engine
from aqe_engine.search.tiling import CELL_PX, MARGIN_PX, cut_tiles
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


@pytest.mark.parametrize("scene", ["sample", "car park"])
def test_tile_sizes_agree(scene, tmp_path, record_property):
    if scene == "sample":
        path = sample().repeated(3, 3).write(tmp_path / "a.tif")
    else:
        path = reference("data/rasters/scenes/vegas_parking_rgba_4326.tif")
    small, large = (aqe_engine.detect(path, tile_size=size).to_crs(3857) for size in (768, 2048))
    record_property("agreement", agreement(small, large))
    assert agreement(small, large) >= 0.99
    assert len(small) == pytest.approx(len(large), rel=0.03)

"""A georeferenced raster of any size, made of real imagery, for the benchmarks to search."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.listing import list_scenes
from aqe_engine.imagery.scene import open_scene
from aqe_engine.reporting import Silence

GSD_M = 0.3
_BLOCK_PX = 512
_MAX_BLOCKS = 512  # held in memory and reused, so that a huge mosaic does not wait on decoding
_BLOCKS_AN_IMAGE = 4
_MAX_BLACK_SHARE = 0.005


def write_mosaic(folder: Path, path: Path, megapixels: float, *, tiled: bool = True) -> None:
    """Pack pieces of a folder's images edge to edge into a square DEFLATE GeoTIFF in UTM, the same on every run."""
    side = round(math.sqrt(megapixels * 1e6))
    count = math.ceil(side / _BLOCK_PX)
    blocks = list(itertools.islice(_full_blocks(folder), min(count**2, _MAX_BLOCKS)))
    if not blocks:
        raise SystemExit(f"No image in {folder} holds {_BLOCK_PX} x {_BLOCK_PX} pixels without a black gap.")
    layout = {"tiled": True, "blockxsize": _BLOCK_PX, "blockysize": _BLOCK_PX} if tiled else {}
    storage = {"compress": "deflate", "zlevel": 1, "predictor": 2, "bigtiff": "if_safer", "num_threads": "all_cpus"}
    transform = Affine(GSD_M, 0, 500_000, 0, -GSD_M, 5_000_000)
    supply = itertools.cycle(blocks)
    with rasterio.open(
        path, "w", "GTiff", side, side, 3, "EPSG:32631", transform, "uint8", **layout, **storage
    ) as file:
        for top in range(0, side, _BLOCK_PX):
            row = np.concatenate(list(itertools.islice(supply, count)), 1)[: side - top, :side]
            file.write(row.transpose(2, 0, 1), window=Window(0, top, side, len(row)))


def _full_blocks(folder: Path) -> Iterator[Array]:
    """Yield a few gapless blocks of each image, in a shuffled order so that a small mosaic is as varied as a large."""
    for raster in np.random.default_rng(0).permutation(list_scenes([folder], Silence(), None)):
        with open_scene(str(raster), report=Silence()) as scene:
            tops, lefts = (range(0, size - _BLOCK_PX + 1, _BLOCK_PX) for size in (scene.height, scene.width))
            blocks = (scene.read(left, top, _BLOCK_PX, _BLOCK_PX) for top in tops for left in lefts)
            full = (block for block in blocks if (block.max(2) == 0).mean() < _MAX_BLACK_SHARE)
            yield from itertools.islice(full, _BLOCKS_AN_IMAGE)

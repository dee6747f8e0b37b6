"""Deciding how one raster will be searched."""

import hashlib
import itertools
from dataclasses import dataclass
from functools import cached_property

import msgspec
import shapely

from aqe_contract.addresses import redacted
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.inference.postprocessing import LARGE_PX
from aqe_engine.inference.tile_detector import TileDetector
from aqe_engine.inference.tiling import CELL_PX, COARSE_REDUCTION, MARGIN_PX, Tile, cut_tiles
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter

_COARSE_TILE_PX = 1024
_GPU_BATCH_PIXELS = 2**23
_STRIPE_CACHE_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class TilePlan:
    """The `batches` that cover `area` of the detector's scene, row by row. A coarse row follows the fine ones in it."""

    detector: TileDetector
    area: shapely.Geometry
    batches: list[list[Tile]]

    @cached_property
    def key(self) -> bytes:
        """Tells plans apart by what is read, since a sidecar or an open GeoPackage can change under a file's date."""
        scene = self.detector.scene
        facts = [redacted(scene.path), scene.view, scene.transform[:6], scene.has_overviews, self.area.wkb]
        return hashlib.sha256(msgspec.json.encode(facts)).digest()


def open_for(raster: str, model: Model, options: Options, report: Reporter) -> Scene:
    """Open a raster as the model should see it."""
    return open_scene(raster, model.card.gsd_m, bands=options.bands, gsd_m=options.gsd, crs=options.crs, report=report)


def plan_tiles(detector: TileDetector, area: shapely.Geometry) -> TilePlan:
    """Plan the search of `area`, which is in the scene's pixels and within it."""
    scene = detector.scene
    options = detector.options
    batches: list[list[Tile]] = []
    if not area.area:
        return TilePlan(detector, area, batches)
    for reduction, side in ((COARSE_REDUCTION, _COARSE_TILE_PX), (1, options.tile_size)):
        if reduction > 1 and max(scene.width, scene.height) <= LARGE_PX:
            continue
        with_context = area.envelope.buffer(MARGIN_PX * reduction, join_style="mitre")
        bounds = shapely.clip_by_rect(with_context, 0, 0, scene.width, scene.height).bounds
        # A row of windows on a striped file must fit in GDAL's cache, or every window decodes it again.
        rows_that_fit = _STRIPE_CACHE_BYTES // max(1, scene.cached_bytes_a_row * reduction)
        tiles = cut_tiles(bounds, side, min(side, max(rows_that_fit, 2 * MARGIN_PX + 8 * CELL_PX)), reduction)
        tiles = [tile for tile in tiles if area.intersects(shapely.box(*(edge * reduction for edge in tile.core)))]
        size = 1 if detector.device == "cpu" else max(1, _GPU_BATCH_PIXELS // (side * reduction) ** 2)
        for _, group in itertools.groupby(tiles, lambda tile: tile.top):
            row = list(group)
            batches += [row[start : start + size] for start in range(0, len(row), size)]
    return TilePlan(detector, area, sorted(batches, key=lambda batch: _turn(batch[0])))


def _turn(tile: Tile) -> int:
    return tile.core[1] if tile.reduction == 1 else (tile.top + tile.height) * tile.reduction

"""Deciding how one raster will be searched."""

import hashlib
import itertools
import math
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import shapely

from aqe_contract.addresses import redacted
from aqe_engine.imagery.resolution import suited_gsd
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.inference.postprocessing import LARGE_PX
from aqe_engine.inference.scale import estimate_scale
from aqe_engine.inference.tile_detector import TileDetector
from aqe_engine.inference.tiling import CELL_PX, COARSE_REDUCTION, MARGIN_PX, Tile, cut_tiles
from aqe_engine.models.card import Card
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter, Silence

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
        return hashlib.sha256(msgspec.json.encode([facts, scene.file_states])).digest()

    def skipped(self) -> shapely.Geometry:
        """Return the part of the area that no tile covers, since the file has no data there."""
        if self.detector.scene.data_bounds() is None:
            return shapely.Polygon()
        cores = [tile.core for batch in self.batches for tile in batch if tile.reduction == 1]
        return self.area - shapely.union_all(shapely.box(*np.transpose(cores)))


def open_for(
    raster: str,
    model: Model,
    options: Options,
    report: Reporter,
    *,
    picture_m: float | None = None,
    device: str = "cpu",
) -> Scene:
    """Open a raster as the model should see it for the coarsest of the classes asked for.

    A raster without a CRS has the scale of `options.gsd` or `picture_m`, or else one that is estimated on `device`.
    """
    card = model.card
    labels = card.labels_asked(options.classes)
    by_range: dict[tuple[float, float] | None, list[str]] = defaultdict(list)
    for label in labels:
        by_range[card.range_of(label)].append(card.names[label])
    suits_m = max(by_range, key=lambda limits: limits[1] if limits else math.inf)
    lighten = not card.imported  # which mends a weakness of the bundled models, and is no part of others' training
    scene = open_scene(
        raster, suits_m, bands=options.bands, gsd_m=options.gsd, crs=options.crs, lighten=lighten, report=report
    )
    if not scene.native_m and any(card.range_of(label) and not card.is_unscaled(label) for label in labels):
        with ExitStack() as on_failure:
            on_failure.enter_context(scene)
            picture_m = picture_m or estimate_scale(scene, model, options, device, report)
            on_failure.pop_all()
        if picture_m:
            scene = scene.at(suited_gsd(scene.name, picture_m, suits_m, report), picture_m=picture_m)
    if scene.native_m and not (scene.crs and options.gsd):
        for limits in by_range.keys() - {suits_m}:
            suited_gsd(f"{scene.name} (for {', '.join(by_range[limits])})", scene.native_m, limits, report)
    return scene


def gsd_for_class(
    card: Card, label: int, native_m: float | None, asked_m: float | None = None, *, is_picture: bool
) -> float | None:
    """Return the resolution at which to look for a class, and to learn it; None for a picture's own pixels."""
    if asked_m and not is_picture:
        return asked_m
    if not native_m or (is_picture and not asked_m and card.is_unscaled(label)):
        return None
    return suited_gsd("", native_m, card.range_of(label), Silence())


def plan_tiles(detector: TileDetector, area: shapely.Geometry) -> TilePlan:
    """Plan the search of `area`, which is in the scene's pixels and within it."""
    scene = detector.scene
    options = detector.options
    batches: list[list[Tile]] = []
    if not area.area:
        return TilePlan(detector, area, batches)
    data = scene.data_bounds()
    if data is not None and not shapely.intersects(area, shapely.box(*data.T)).any():
        data = np.array([area.point_on_surface().bounds])  # one tile, so that the scene still has results
    imported = detector.model.card.imported
    fixed_px = imported.input_px if imported else None
    height, width = fixed_px or (options.tile_size, options.tile_size)
    # An imported model that sees the whole scene at once is left to give just what it gives in its own program.
    is_one_tile = scene.height <= height and scene.width <= width
    has_coarse_pass = max(scene.width, scene.height) > LARGE_PX and not (imported and is_one_tile)
    for reduction, side in ((COARSE_REDUCTION, _COARSE_TILE_PX), (1, options.tile_size)):
        if reduction > 1 and not has_coarse_pass:
            continue
        max_height, max_width = fixed_px or (side, side)
        with_context = area.envelope.buffer(MARGIN_PX * reduction, join_style="mitre")
        bounds = shapely.clip_by_rect(with_context, 0, 0, scene.width, scene.height).bounds
        # A row of windows on a striped file must fit in GDAL's cache, or every window decodes it again.
        rows_that_fit = _STRIPE_CACHE_BYTES // max(1, scene.cached_bytes_a_row * reduction)
        max_height = min(max_height, max(rows_that_fit, 2 * MARGIN_PX + 8 * CELL_PX))
        tiles = cut_tiles(bounds, max_width, max_height, reduction, data)
        tiles = [tile for tile in tiles if area.intersects(shapely.box(*(edge * reduction for edge in tile.core)))]
        size = 1 if detector.device == "cpu" or imported else max(1, _GPU_BATCH_PIXELS // (side * reduction) ** 2)
        for _, group in itertools.groupby(tiles, lambda tile: tile.top):
            row = list(group)
            batches += [row[start : start + size] for start in range(0, len(row), size)]
    return TilePlan(detector, area, sorted(batches, key=lambda batch: _turn(batch[0])))


def _turn(tile: Tile) -> int:
    return tile.core[1] if tile.reduction == 1 else (tile.top + tile.height) * tile.reduction

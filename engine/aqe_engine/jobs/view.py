"""`aqe view`: a raster as the model would see it."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import rasterio
from affine import Affine

from aqe_engine.errors import AqeError
from aqe_engine.imagery.listing import files_read, list_scenes
from aqe_engine.imagery.resolution import suited_gsd
from aqe_engine.imagery.zones import zones
from aqe_engine.inference.area import Area
from aqe_engine.inference.plan import open_for
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from aqe_engine.outputs.pictures import MAX_SIDE_PX, check_picture_name, read_picture, save_picture
from aqe_engine.outputs.protection import check_output
from aqe_engine.reporting import Reporter, Silence
from aqe_engine.staging import staged


def write_view(
    paths: Sequence[str | Path], output: Path, options: Options, report: Reporter, *, overwrite: bool
) -> None:
    """Write the pixels that the model would get, reduced further if they are too many for one picture."""
    check_picture_name(output)
    with TemporaryDirectory() as mosaics:
        raster, *others = list_scenes(paths, report, Path(mosaics).resolve())
        if others:
            raise AqeError(f"A view shows one scene, and these rasters make {1 + len(others)}. Name the files of one.")
        check_output(output, files_read([raster], options.area), overwrite=overwrite)
        _draw(raster, output, options, report)


def _draw(raster: str, output: Path, options: Options, report: Reporter) -> None:
    asked = Area(options.area) if options.area else None
    model = find_model(options.model)
    with ExitStack() as stack:
        scene = stack.enter_context(open_for(raster, model, options, report))
        area = asked.on_grid(scene) if asked else scene.outline
        if asked and not area.area:
            raise asked.missed()
        first, *others = zones(scene, area)
        if first.sides_m and not others:
            gsd_m = options.gsd or suited_gsd(scene.name, max(first.sides_m), model.card.gsd_m, Silence())
            local = scene.at(gsd_m, sides_m=first.sides_m)
            area = scene.moved_to(local, area)
            scene = stack.enter_context(local)
        left, top, right, bottom = area.bounds
        reduction = math.ceil(max(right - left, bottom - top) / MAX_SIDE_PX)
        if reduction > 1:
            report.note(
                f"The picture is {reduction} times smaller than what the model sees. --area shows a part whole."
            )
        x, y, width, height = (math.ceil(px / reduction) for px in (left, top, right - left, bottom - top))
        pixels = read_picture(scene, x, y, width, height, reduction)
        if output.suffix.lower() in (".tif", ".tiff"):
            transform = scene.transform @ Affine.scale(reduction) @ Affine.translation(x, y)
            layout = (width, height, 3, scene.crs, transform, "uint8")
            with staged(output) as path, rasterio.open(path, "w", "GTiff", *layout) as file:
                file.write(pixels.transpose(2, 0, 1))
        else:
            save_picture(pixels, output)

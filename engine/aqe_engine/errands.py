"""The two jobs that open a raster for a model without searching it."""

import math
from pathlib import Path

import rasterio
import shapely
from affine import Affine

from aqe_engine.errors import AqeError
from aqe_engine.imagery.source import parts_of
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.results.outputs import naming_write_failures
from aqe_engine.results.preview import MAX_SIDE_PX, check_picture_name, save_picture
from aqe_engine.results.record import RecordSink
from aqe_engine.search.area import area_on_grid
from aqe_engine.search.plan import open_for
from aqe_engine.staging import check_output, staged


def write_empty_review(raster: str, output: Path, options: Options, report: Reporter, *, overwrite: bool) -> None:
    if output.suffix.lower() != ".gpkg":
        raise AqeError(f"A review is a GeoPackage, so {output.name} must end in .gpkg.")
    _check(output, raster, options, overwrite)
    model = find_model(options.model)
    with open_for(raster, model, options, report) as scene, naming_write_failures(output), staged(output) as path:
        record = RecordSink(path, model, options)
        record.begin(scene)
        record.end({"not detected": shapely.box(0, 0, scene.width, scene.height)})
        record.close()


def write_view(raster: str, output: Path, options: Options, report: Reporter, *, overwrite: bool) -> None:
    """Write the pixels that the model would get, reduced further if they are too many for one picture."""
    check_picture_name(output)
    _check(output, raster, options, overwrite)
    with open_for(raster, find_model(options.model), options, report) as scene:
        area = area_on_grid(options.area, scene)
        if not area.area:
            raise AqeError("The area does not touch the imagery.")
        left, top, right, bottom = area.bounds
        reduction = math.ceil(max(right - left, bottom - top) / MAX_SIDE_PX)
        if reduction > 1:
            report.note(
                f"The picture is {reduction} times smaller than what the model sees. --area shows a part whole."
            )
        x, y, width, height = (math.ceil(px / reduction) for px in (left, top, right - left, bottom - top))
        pixels = scene.read(x, y, width, height, reduction)
        if output.suffix.lower() in (".tif", ".tiff"):
            transform = scene.transform @ Affine.scale(reduction) @ Affine.translation(x, y)
            layout = (width, height, 3, scene.crs, transform, "uint8")
            with staged(output) as path, rasterio.open(path, "w", "GTiff", *layout) as file:
                file.write(pixels.transpose(2, 0, 1))
        else:
            save_picture(pixels, output)


def _check(output: Path, raster: str, options: Options, overwrite: bool) -> None:
    check_output(output, [raster, *parts_of(raster), options.area], overwrite=overwrite)

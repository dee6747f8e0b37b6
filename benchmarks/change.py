"""Measure `aqe compare`. Both sets of pictures are in DOTA's layout, with the resolution in each label file.

python benchmarks/change.py painted SET [--skip N] [--pictures N] [--smear]   cars painted out of a shifted, noisy copy
python benchmarks/change.py pairs SET                               two dates of each place, as NAMEa and NAMEb
python benchmarks/change.py scale [--boxes N]                       the time to match two large runs
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.features import geometry_mask

from aqe_engine.analysis.compare import compare
from aqe_engine.geometry.boxes import Array, corners
from aqe_engine.jobs.detect import detect_rasters
from aqe_engine.jobs.new import write_empty_review
from aqe_engine.options import Options
from aqe_engine.outputs.destination import Outputs
from aqe_engine.reporting import Reporter, Silence

CRS = "EPSG:32631"
CARS = ("small-vehicle", "large-vehicle", "vehicle")
SIDE_PX = 1024
PAINTED_SHARE = 0.15
SHIFT_M = (2.1, -1.3)
GAIN = 1.15
GAMMA = 0.8
NOISE = 6
SAME_OBJECT_IOU = 0.3


class Picture(NamedTuple):
    pixels: Array
    gsd_m: float
    labels: Array  # polygons, in pixels
    names: Array

    def transform(self, place: int) -> Affine:
        return Affine(self.gsd_m, 0, 450_000 + 5000 * (place % 10), 0, -self.gsd_m, 1_000_000 + 5000 * (place // 10))

    def on_map(self, shapes: Array, place: int) -> Array:
        return shapely.transform(shapes, lambda points: np.column_stack(self.transform(place) @ tuple(points.T)))

    def write(self, path: Path, place: int) -> None:
        height, width = self.pixels.shape[:2]
        path.parent.mkdir(exist_ok=True)
        with rasterio.open(path, "w", "GTiff", width, height, 3, CRS, self.transform(place), "uint8") as file:
            file.write(self.pixels.transpose(2, 0, 1))


def read_picture(image: Path) -> Picture:
    lines = (image.parents[1] / "labelTxt" / f"{image.stem}.txt").read_text().splitlines()
    gsd = next(line[4:] for line in lines if line.startswith("gsd:"))
    rows = [line.split() for line in lines if len(line.split()) >= 10]
    labels = shapely.polygons(np.array([row[:8] for row in rows], float).reshape(-1, 4, 2))
    pixels = cv2.imread(str(image), cv2.IMREAD_COLOR_RGB)
    return Picture(pixels, float(gsd.replace("null", "nan")), labels, np.array([row[8] for row in rows], object))


def images(folder: Path) -> list[Path]:
    return sorted(path for path in (folder / "images").iterdir() if path.suffix in (".jpg", ".png", ".webp"))


def compared(folder: Path, classes: tuple[str, ...]) -> geopandas.GeoDataFrame:
    for date in "ab":
        detect_rasters([folder / date], Outputs(folder / f"{date}.gpkg"), Options(classes=classes), Silence())
    return compare(folder / "a.gpkg", folder / "b.gpkg", report=Silence())


def pictures_of_cars(folder: Path) -> Iterator[Picture]:
    """Yield the top left of each picture that has ten cars there, at a resolution that the model is meant for."""
    for picture in map(read_picture, images(folder)):
        pixels = picture.pixels[:SIDE_PX, :SIDE_PX]
        is_inside = shapely.within(picture.labels, shapely.box(16, 16, pixels.shape[1] - 16, len(pixels) - 16))
        is_car = is_inside & np.isin(picture.names, CARS)
        if is_car.sum() >= 10 and 0.1 <= picture.gsd_m <= 0.45:
            yield Picture(pixels, picture.gsd_m, picture.labels[is_car], picture.names[is_car])


def later_date(picture: Picture, random: np.random.Generator, smear: bool) -> Picture:
    """Return the picture shifted, brightened and with noise. Its labels are the cars that were painted out.

    They take the colour of the ground round them or, with `smear`, are inpainted, which draws their shadows in.
    """
    covers = shapely.buffer(picture.labels, 0.3 / picture.gsd_m)
    shared = shapely.area(shapely.intersection(covers[:, None], picture.labels)) / shapely.area(picture.labels)
    spares_others = (shared > 0.1).sum(1) == 1
    is_painted = spares_others & (random.random(len(covers)) < PAINTED_SHARE)
    pixels = picture.pixels.copy()
    shape = pixels.shape[:2]
    is_ground = ~geometry_mask(covers, shape, Affine.identity(), invert=True) & pixels.any(2)
    for cover in covers[is_painted]:
        is_near = geometry_mask([cover.buffer(3 / picture.gsd_m)], shape, Affine.identity(), invert=True)
        pixels[geometry_mask([cover], shape, Affine.identity(), invert=True)] = np.median(
            pixels[is_near & is_ground], 0
        )
    if smear:
        mask = geometry_mask(covers[is_painted], shape, Affine.identity(), invert=True) if is_painted.any() else None
        pixels = pixels if mask is None else cv2.inpaint(pixels, mask.view(np.uint8), 3, cv2.INPAINT_TELEA)
    shift = np.column_stack([np.eye(2), np.multiply(SHIFT_M, (1, -1)) / picture.gsd_m])
    pixels = cv2.warpAffine(pixels, shift, shape[::-1])
    brightened = 255 * GAIN * (pixels / 255) ** GAMMA + random.normal(0, NOISE, pixels.shape)
    pixels = (brightened.clip(1, 255) * pixels.any(2, keepdims=True)).astype(np.uint8)
    return Picture(pixels, picture.gsd_m, picture.labels[is_painted], picture.names[is_painted])


def partners(first: Array, second: Array, least_iou: float) -> Array:
    """Tell which of the first shapes overlap one of the second."""
    one, other = shapely.STRtree(second).query(first)
    shared = shapely.area(shapely.intersection(first[one], second[other]))
    iou = shared / (shapely.area(first[one]) + shapely.area(second[other]) - shared)
    return np.isin(np.arange(len(first)), one[iou >= least_iou])


def shifted(shapes: Array, offset: Array) -> Array:
    return shapely.transform(shapes, lambda points: points + offset)


def share(wanted: Array) -> str:
    return f"{wanted.sum()} of {len(wanted)} ({100 * wanted.mean():.1f} %)"


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("dataset", type=Path)
@click.option("--skip", default=0)
@click.option("--pictures", default=20)
@click.option("--smear", is_flag=True)
def painted(dataset: Path, skip: int, pictures: int, smear: bool) -> None:
    random = np.random.default_rng(0)
    cars = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for place, picture in enumerate(islice(pictures_of_cars(dataset), skip, skip + pictures)):
            later = later_date(picture, random, smear)
            picture.write(folder / "a" / f"{place}.tif", place)
            later.write(folder / "b" / f"{place}.tif", place)
            cars.append(shifted(later.on_map(later.labels, place), np.array(SHIFT_M)))
        changes = compared(folder, CARS[:2])
    truth = np.concatenate(cars)
    boxes = changes.geometry.to_numpy()
    is_gone = partners(truth, boxes[changes["change"] == "gone"], SAME_OBJECT_IOU)
    was_detected = partners(truth, boxes[changes["before_fid"].notna()], SAME_OBJECT_IOU)
    is_other = ~partners(boxes, truth, SAME_OBJECT_IOU)
    others = changes["change"][is_other]
    errors_m = np.hypot(changes["shift_x"] - SHIFT_M[0], changes["shift_y"] - SHIFT_M[1])
    print("Painted-out cars called gone:", share(is_gone))
    print("  of those detected on the first date:", share(is_gone[was_detected]))
    print("Other boxes called gone, new or moved:", share(others.isin(["gone", "new", "moved"])))
    print("Other boxes called unsure:", share(others == "unsure"))
    print(f"Error of the shift: median {errors_m.median():.2f} m, worst {errors_m.max():.2f} m")
    print(changes.assign(painted=~is_other).value_counts(["painted", "change", "reason"]).sort_index().to_string())


@main.command()
@click.argument("dataset", type=Path)
def pairs(dataset: Path) -> None:
    labels: dict[str, list[Array]] = {"a": [], "b": []}
    with tempfile.TemporaryDirectory() as name:
        for index, image in enumerate(images(dataset)):
            picture = read_picture(image)
            date = image.stem[-1]
            picture.write(Path(name, date, f"{image.stem}.tif"), index // 2)
            labels[date].append(picture.on_map(picture.labels, index // 2))
        changes = compared(Path(name), ("plane",))
    earlier, later = (np.concatenate(labels[date]) for date in "ab")
    for change, own, other in (("gone", earlier, later), ("new", later, earlier)):
        truth = own[~partners(own, other, SAME_OBJECT_IOU)]
        called = changes.envelope[changes["change"] == change].to_numpy()  # as the labels are upright
        print(f"{change}: precision", share(partners(called, truth, SAME_OBJECT_IOU)), end=", ")
        print("recall", share(partners(truth, called, SAME_OBJECT_IOU)))
    print(dict(Counter(changes["change"])))


@main.command()
@click.option("--boxes", default=500_000)
def scale(boxes: int) -> None:
    """Packed rows of cars on blank ground, shifted and jittered, with one in a hundred missing from each date.

    Both reviews are marked as not searched, so no box's imagery is looked at.
    """
    random = np.random.default_rng(0)
    row, column = np.divmod(np.arange(boxes), 1000)
    centres = np.column_stack([450_010 + 2.7 * column, 999_990 - 6.0 * row]) + random.normal(0, 0.3, (boxes, 2))
    cars = np.column_stack([centres, random.normal((4.5, 1.9, 1.2), (0.4, 0.1, 0.05), (boxes, 3))])
    with tempfile.TemporaryDirectory() as name:
        raster = Path(name, "ground.tif")
        Picture(np.full((1600, 1400, 3), 90, np.uint8), 2.0, np.zeros(0), np.zeros(0)).write(raster, 0)
        for date, shift in (("a", (0, 0)), ("b", (0.6, -0.4))):
            review = Path(name, f"{date}.gpkg")
            write_empty_review([raster], review, Options(), Silence(), overwrite=False)
            seen = random.normal(cars + np.pad(shift, (0, 3)), (0.1, 0.1, 0.1, 0.05, 0.02))[random.random(boxes) > 0.01]
            fields = {"class": "small-vehicle", "score": 0.8, "confidence": 0.99, "status": "unreviewed", "run": 1}
            layer = geopandas.GeoDataFrame(fields, range(len(seen)), geometry=shapely.polygons(corners(seen)), crs=CRS)
            layer.to_file(review, layer="detections", mode="a")
        started = time.perf_counter()
        used = time.process_time()
        changes = compare(Path(name, "a.gpkg"), Path(name, "b.gpkg"), report=Reporter())
    print(f"{time.perf_counter() - started:.1f} s, {time.process_time() - used:.1f} s of them on a core")
    print(dict(Counter(changes["change"])))


if __name__ == "__main__":
    main()

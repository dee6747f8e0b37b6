"""A generated data set that a small network learns in seconds: long red bars and stubby blue slabs on grey noise."""

import cv2
import msgspec
import numpy as np

from aqe_engine.geometry.boxes import corners

COLOURS = {"bar": (230, 40, 40), "slab": (40, 80, 230)}
SIDE_PX = 192
CELL_PX = 64
STRIPE_PX = 4

SMALL = {
    "imagenet": False,
    "steps": 4,
    "mixed_precision": False,
    "architecture": {"backbone": "test_resnet", "widths": [32, 32, 32], "units": [1, 1, 1], "pyramid_width": 32},
    "crops": {"size_px": 96, "batch": 4, "scale": [0.9, 1.1], "recolour": False},
    "optimiser": {"rate": 4e-3, "backbone_factor": 1.0, "warmup_steps": 10},
}


def toy_picture(random, striped=False):
    """Return RGB pixels, and the box and the name of the one object in each cell of a 3 x 3 grid.

    Stripes along an object show its angle at every point of it. A plain one shows it only at its edges, which a
    network of a few seconds' training reads to several degrees, and which a small crop often cuts off.
    """
    pixels = random.integers(90, 130, (SIDE_PX, SIDE_PX, 3), np.uint8)
    centres = np.indices((3, 3)).reshape(2, -1).T * CELL_PX + CELL_PX / 2 + random.uniform(-7, 7, (9, 2))
    names = random.choice(list(COLOURS), 9)
    sides = np.where((names == "bar")[:, None], (40, 14), (32, 22)) * random.uniform(0.85, 1.1, (9, 1))
    boxes = np.column_stack([centres, sides, random.uniform(0, np.pi, 9)])
    rows, columns = np.indices(pixels.shape[:2]) + 0.5
    for (x, y, w, h, theta), name in zip(boxes, names, strict=True):
        offsets = (columns - x + 1j * (rows - y)) * np.exp(-1j * theta)
        is_inside = (abs(offsets.real) < w / 2) & (abs(offsets.imag) < h / 2)
        pixels[is_inside] = COLOURS[name]
        if striped:
            pixels[is_inside, 1] = 127 + 127 * np.cos(np.pi * offsets.imag[is_inside] / STRIPE_PX)
    return pixels, boxes, names


def write_toy_set(folder, train=12, val=4, striped=False):
    """Write the set in DOTA's layout, and return its folder."""
    random = np.random.default_rng(0)
    for part, count in (("train", train), ("val", val)):
        for index in range(count):
            pixels, boxes, names = toy_picture(random, striped)
            for kind in ("images", "labelTxt"):
                (folder / part / kind).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / part / "images" / f"{part}{index}.png"), pixels[..., ::-1])
            points = corners(boxes).reshape(-1, 8).round(3)
            lines = [f"{' '.join(map(str, each))} {name} 0\n" for each, name in zip(points, names, strict=True)]
            (folder / part / "labelTxt" / f"{part}{index}.txt").write_text("".join(lines))
    return folder


def write_config(path, **changes):
    """Write the small network's config. A table in `changes` is merged with its own, and None removes a key."""
    merged = {key: SMALL.get(key, {}) | value if isinstance(value, dict) else value for key, value in changes.items()}
    path.write_bytes(msgspec.toml.encode({k: v for k, v in (SMALL | merged).items() if v is not None}))
    return path

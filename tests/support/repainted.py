"""The toy set with its bars in another colour, so that they are a class that a toy model has never seen."""

import cv2
import numpy as np

from aqe_engine.geometry.boxes import corners
from support.toy import COLOURS, toy_picture

GREEN, YELLOW = (40, 220, 40), (240, 230, 60)


def repainted_picture(random, colour):
    """Return pixels, and the boxes of the repainted bars. The slabs are still there."""
    pixels, boxes, names = toy_picture(random)
    pixels[(pixels == COLOURS["bar"]).all(2)] = colour
    return pixels, boxes[names == "bar"]


def write_repainted_set(folder, name, colour, train=8, val=8):
    """Write a YOLO-OBB set that labels the repainted bars alone, and return its folder."""
    random = np.random.default_rng(1)
    for part, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / part / kind).mkdir(parents=True)
        for index in range(count):
            pixels, boxes = repainted_picture(random, colour)
            cv2.imwrite(str(folder / part / "images" / f"{part}{index}.png"), pixels[..., ::-1])
            lines = [f"0 {' '.join(map(str, each))}\n" for each in corners(boxes).reshape(-1, 8) / len(pixels)]
            (folder / part / "labels" / f"{part}{index}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames:\n  0: {name}\n")
    return folder

"""Tiny ONNX graphs laid out as Ultralytics' OBB exports are. Run this file to write one to a path."""

import sys

import numpy as np
import onnx
from onnx import numpy_helper, parser

NAMES = {0: "red buoy", 1: "green buoy"}
BOX = (24.0, 10.0, 0.5)

# Each cell of 8 px scores its mean red and its mean green, less its blue, and has a `BOX` at its centre.
_CELLS = """
    colours = Cast<to=1>(images)
    means = AveragePool<kernel_shape=[8, 8], strides=[8, 8]>(colours)
    tints = Conv(means, tint)
    scores = Relu(tints)
    red = Slice(scores, zero, one, one)
    nothing = Sub(red, red)
    steps = Add(nothing, stride)
    x = CumSum(steps, across)
    y = CumSum(steps, down)
    corners = Concat<axis=1>(x, y)
    centres = Sub(corners, half_stride)
    all_sides = Add(nothing, sides)
    angles = Add(nothing, angle)
    maps = Concat<axis=1>(centres, all_sides, scores, angles)
    cells = Reshape(maps, flat)
"""
_BEST = """
    by_cell = Transpose<perm=[0, 2, 1]>(cells)
    places, by_class, turns = Split<axis=2>(by_cell, parts)
    best = ReduceMax<axes=[2]>(by_class)
    index = ArgMax<axis=2>(by_class)
    label = Cast<to=1>(index)
    table = Concat<axis=2>(places, best, label, turns)
    top, order = TopK<axis=1>(best, rows)
    picks = Tile(order, row_shape)
    output0 = GatherElements<axis=1>(table, picks)
"""


def write_export(path, size=(320, 320), rows=None, batch=1, half=False, channels=3, **metadata):
    """Write a graph for pictures of `size`, or of any if that is None. With `rows`, it gives only so many boxes.

    A None in `metadata` leaves that key out.
    """
    shape = f"{batch}, {channels}, {size[0]}, {size[1]}" if size else f"batch, {channels}, height, width"
    body = _CELLS + (_BEST if rows else "output0 = Identity(cells)")
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = parser.parse_model(
        f"{header} toy ({'float16' if half else 'float'}[{shape}] images) => (float[n, a, b] output0) {{ {body} }}"
    )
    floats = {"stride": 8, "half_stride": 4, "sides": np.reshape(BOX[:2], (2, 1, 1)), "angle": BOX[2]}
    floats["tint"] = np.reshape([[1, 0, -1], [0, 1, -1]], (2, 3, 1, 1))[:, :channels]
    integers = {"zero": [0], "one": [1], "across": 3, "down": 2, "flat": [0, 0, -1]}
    integers |= {"parts": [4, 2, 1], "rows": [rows], "row_shape": [1, 1, 7]} if rows else {}
    for values, dtype in ((floats, np.float32), (integers, np.int64)):
        model.graph.initializer.extend(numpy_helper.from_array(np.array(v, dtype), k) for k, v in values.items())
    facts = {
        "description": "A model trained on /home/someone/secret/data.yaml",
        "license": "AGPL-3.0 License",
        "task": "obb",
        "stride": 32,
        "imgsz": list(size or (640, 640)),
        "names": NAMES,
    }
    onnx.helper.set_model_props(model, {k: str(v) for k, v in (facts | metadata).items() if v is not None})
    onnx.save(model, path)
    return path


if __name__ == "__main__":
    write_export(sys.argv[1])

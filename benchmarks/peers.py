"""The ways that analysts run YOLO26n-OBB today. Each is a process of its own, which prints the seconds that it took.

python benchmarks/peers.py {openvino-float32,openvino-int8,sahi,ultralytics-cuda} WEIGHTS RASTER
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

STARTED = time.perf_counter()
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false", "OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "YOLO_AUTOINSTALL": "false"}

import numpy as np  # noqa: E402
import rasterio  # noqa: E402
from rasterio.windows import Window  # noqa: E402

TILE_PX, OVERLAP_PX, GPU_BATCH = 1024, 200, 16


def tiles(raster: str) -> Iterator[np.ndarray]:
    """Yield (3, 1024, 1024) windows at the customary overlap, the last of each row and column moved inwards."""
    with rasterio.open(raster) as file:
        tops, lefts = ([*range(0, side - TILE_PX, TILE_PX - OVERLAP_PX), side - TILE_PX] for side in file.shape)
        for top in tops:
            for left in lefts:
                yield file.read(window=Window(left, top, TILE_PX, TILE_PX))


def openvino(weights: str, raster: str, *, int8: bool) -> float:
    """Time the network alone, on tiles already in memory, in OpenVINO's best mode for throughput."""
    import openvino as ov
    from ultralytics import YOLO

    with tempfile.TemporaryDirectory() as folder:
        graph = ov.Core().read_model(
            YOLO(shutil.copy(weights, folder)).export(format="onnx", imgsz=TILE_PX, simplify=False)
        )
    every = list(tiles(raster))
    inputs = [tile[None].astype(np.float32) / 255 for tile in every[:16]]
    if int8:
        import nncf

        graph = nncf.quantize(graph, nncf.Dataset(inputs), subset_size=len(inputs))
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    queue = ov.AsyncInferQueue(ov.compile_model(graph, "CPU", settings))

    def run(count: int) -> float:
        started = time.perf_counter()
        for index in range(count):
            queue.start_async(inputs[index % len(inputs)], share_inputs=True)
        queue.wait_all()
        return time.perf_counter() - started

    run(4)
    return run(len(every))


def sahi(weights: str, raster: str) -> float:
    """Time the whole job, with SAHI's defaults but for the tile size."""
    from PIL import Image
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    Image.MAX_IMAGE_PIXELS = None
    model = AutoDetectionModel.from_pretrained("ultralytics", model_path=weights, device="cpu")
    get_sliced_prediction(raster, model, slice_height=TILE_PX, slice_width=TILE_PX, verbose=0)
    return time.perf_counter() - STARTED


def ultralytics_cuda(weights: str, raster: str) -> float:
    """Time reading, batched half-precision prediction and fetching the boxes; merging and writing are left out."""
    import torch
    from ultralytics import YOLO

    model, windows = YOLO(weights), tiles(raster)
    while batch := [torch.from_numpy(tile) for _, tile in zip(range(GPU_BATCH), windows, strict=False)]:
        for result in model.predict(torch.stack(batch).cuda().half() / 255, quantize=16, device=0, verbose=False):
            result.obb.data.cpu()
    return time.perf_counter() - STARTED


if __name__ == "__main__":
    name, weights, raster = sys.argv[1:]
    weights = str(Path(weights).resolve())
    if name.startswith("openvino"):
        print(openvino(weights, raster, int8=name.endswith("int8")))
    else:
        print({"sahi": sahi, "ultralytics-cuda": ultralytics_cuda}[name](weights, raster))

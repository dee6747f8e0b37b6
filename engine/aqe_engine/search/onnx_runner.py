"""Running a model on the CPU, without torch."""

import threading
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.onnx_session import open_session


class OnnxRunner:
    """Runs up to `streams` tiles at once: separate tiles on separate cores beat one tile shared between them."""

    def __init__(self, path: Path, streams: int, cores: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = max(1, cores - streams + 1)  # a shared pool, and each caller's own thread
        options.enable_mem_pattern = False  # it would hold a second set of buffers, for no gain in speed
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # readers need the idle time
        try:
            self._session = open_session(path, options)
        except (Fail, InvalidArgument, InvalidGraph, InvalidProtobuf) as error:
            raise AqeError(f"{path} is damaged. Copy the model again.") from error
        self._turns = threading.Semaphore(streams)

    def __call__(self, pixels: Array, min_score: float) -> Array:
        with self._turns:
            return self._session.run(None, {"pixels": pixels, "min_score": np.array(min_score, np.float32)})[0]

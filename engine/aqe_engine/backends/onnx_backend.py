"""Running a model on the CPU with ONNX Runtime, without torch."""

import threading
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from aqe_engine.backends.candidates import candidates
from aqe_engine.backends.opinions import opinions
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.folder import damaged

_FAILURES = (
    failures.Fail,
    failures.InvalidArgument,
    failures.InvalidGraph,
    failures.InvalidProtobuf,
    failures.NoSuchFile,
    failures.NotImplemented,
    failures.RuntimeException,
    UnicodeDecodeError,  # of a message that quotes a garbled name
)
_FATAL_ONLY = 4
_CHIPS_A_BATCH = 64


def open_session(
    graph: Path | bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    # The Windows builds ignore the variable that the package sets, and would describe each model and run to the system.
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)


class OnnxBackend:
    """Runs up to `streams` tiles at once: separate tiles on separate cores beat one tile shared between them."""

    def __init__(self, path: Path, streams: int, cores: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = max(1, cores - streams + 1)  # a shared pool, and each caller's own thread
        options.enable_mem_pattern = False  # it would hold a second set of buffers, for no gain in speed
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # readers need the idle time
        options.log_severity_level = _FATAL_ONLY  # failures are raised as well
        self._turns = threading.Semaphore(streams)
        try:
            self._session = open_session(path, options)
            self._examine(path)
        except (*_FAILURES, ValueError) as error:
            raise damaged(path) from error

    def _examine(self, path: Path) -> None:
        """Raise unless the graph works. Every score passes a minimum of 0, unless it is not a number."""
        trial = self(np.full((1, 64, 64, 3), 128, np.uint8), 0.0)
        if not len(trial) or not np.isfinite(trial["box"]).all():
            raise damaged(path)

    def __call__(self, pixels: Array, min_score: float) -> Array:
        with self._turns:
            (packed,) = self._session.run(None, {"pixels": pixels, "min_score": np.array(min_score, np.float32)})
        image, anchor, box, sigma_rad, scores = np.split(packed, np.cumsum([1, 2, 5, 1]), axis=1)
        return candidates(image[:, 0], box, scores, sigma_rad[:, 0], anchor)


class OnnxLook:
    """Runs a second look on the calling thread alone."""

    def __init__(self, path: Path, classes: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        self._classes = classes
        try:
            self._session = open_session(path, options)
        except _FAILURES as error:
            raise damaged(path) from error

    def __call__(self, chips: Array, sides_px: Array) -> Array:
        batches = (slice(start, start + _CHIPS_A_BATCH) for start in range(0, len(chips), _CHIPS_A_BATCH))
        feeds = ({"chips": chips[rows], "sides_px": sides_px[rows].astype(np.float32)} for rows in batches)
        return opinions(np.concatenate([self._session.run(None, feed)[0] for feed in feeds]), self._classes)

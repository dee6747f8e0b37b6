"""Opening a graph in ONNX Runtime, with its telemetry off."""

from pathlib import Path

import onnxruntime


def open_session(
    graph: Path | bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    # The Windows builds ignore the variable that the package sets, and would describe each model and run to the system.
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

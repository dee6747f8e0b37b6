"""Find oriented objects in overhead imagery: `aqe_engine.detect("scene.tif")` returns a GeoDataFrame."""

import os

# ONNX Runtime reads this as it is imported, and otherwise reports its use.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from aqe_engine.api import compare, count, detect, learn, read_boxes, report
from aqe_engine.errors import AqeError

__version__ = "0.3.0"
__all__ = ["AqeError", "compare", "count", "detect", "learn", "read_boxes", "report"]

"""What the engine computes on, as the panel and Processing offer it."""

from __future__ import annotations

import sys

DEVICES = {"Automatic": "auto", "CPU": "cpu", "GPU": "mps" if sys.platform == "darwin" else "cuda"}
FLOAT32_HELP = "Slower than the usual 8 bits on a CPU and 16 on a GPU, but right on every processor and card."


def device_arguments(choice: int, float32: bool = False) -> list[str]:
    """`choice` counts the entries of `DEVICES`."""
    arguments = []
    device = list(DEVICES.values())[choice]
    if device != "auto":
        arguments += ["--device", device]
    if float32:
        arguments += ["--precision", "float32"]
    return arguments

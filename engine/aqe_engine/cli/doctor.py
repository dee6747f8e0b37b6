"""`aqe doctor`."""

import platform
import shutil
from importlib.metadata import version

import click

from aqe_engine import __version__
from aqe_engine.cli.console import Console, with_console

_LIBRARIES = ("numpy", "onnxruntime", "pyogrio", "pyproj", "rasterio", "shapely")


@click.command()
@with_console
def doctor(console: Console) -> None:
    """Check that detection works here, and say what is installed."""
    import tempfile
    from importlib import resources
    from pathlib import Path

    from aqe_engine.devices import choose_device, has_torch
    from aqe_engine.jobs.detect import detect_rasters
    from aqe_engine.models.catalogue import models_folder
    from aqe_engine.options import Options
    from aqe_engine.outputs.destination import Outputs
    from aqe_engine.reporting import Reporter

    gpu = None
    if choose_device("auto") == "cuda":
        import torch

        gpu = torch.cuda.get_device_name()
    with tempfile.TemporaryDirectory() as folder:
        sample = str(resources.files("aqe_resources") / "sample" / "rotterdam.tif")
        boxes = detect_rasters([sample], Outputs(Path(folder) / "sample.gpkg"), Options(), Reporter()).counts.total()
    facts = {
        "version": __version__,
        "python": platform.python_version(),
        "torch": version("torch") if has_torch() else None,
        "gpu": gpu,
        "models_folder": models_folder(),
    }
    libraries = {name: version(name) for name in _LIBRARIES}
    lines = [f"{name.replace('_', ' '):15}{value or 'none'}" for name, value in (facts | libraries).items()]
    lines.append(f"Detection ran, and found {boxes} boxes in the sample.")
    if has_torch() and not gpu and shutil.which("nvidia-smi"):
        lines.append("There is an NVIDIA driver, but this torch cannot use its GPU. pytorch.org has other builds.")
    if not has_torch():
        lines.append("For training or a GPU, install this package again with its [torch] extra.")
    console.result("\n".join(lines), **facts, libraries=libraries)

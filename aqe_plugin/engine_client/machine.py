"""Which builds of Python and PyTorch suit this computer, and whether the engine's libraries have builds for it."""

from __future__ import annotations

import platform
import re

from qgis.PyQt.QtCore import QProcess

from aqe_plugin.errors import Refusal

PYTHON_VERSION = "3.14"
# The oldest systems for which every library of the engine publishes a wheel.
_OLDEST_GLIBC = (2, 28)
_OLDEST_WINDOWS = (10,)
_OLDEST_DARWIN = (24,)  # macOS 15, which an older QGIS is told is 10.16
_SUPPORTED = (
    "The engine needs 64-bit Windows 10 or later, macOS 15 or later on Apple silicon, or 64-bit Linux with glibc 2.28 "
    "or later. You can still review here what another computer has detected."
)


def python_build() -> str:
    """Return uv's name for the Python to install, or refuse a computer that the engine cannot run on."""
    system = platform.system()
    if system == "Windows":
        target = _windows_target()
    elif system == "Darwin":
        target = _macos_target()
    elif system == "Linux":
        target = _linux_target()
    else:
        raise _unsupported(f"runs {system}")
    return f"cpython-{PYTHON_VERSION}-{target}"


def torch_build_options() -> list[str]:
    """Return uv's options for PyTorch. Left to itself, uv takes a large build for Intel's and AMD's graphics too."""
    if platform.system() == "Darwin":
        return []
    return ["--torch-backend", "auto" if _has_nvidia_card() else "cpu"]


def _windows_target() -> str:
    if platform.machine() not in ("AMD64", "ARM64"):
        raise _unsupported("runs 32-bit Windows")
    if _numbers(platform.version()) < _OLDEST_WINDOWS:
        raise _unsupported(f"runs Windows {platform.release()}")
    # Windows on Arm emulates these, and not every library has a build of its own for it.
    return "windows-x86_64-none"


def _macos_target() -> str:
    # Under Rosetta an Intel QGIS is told that the processor is Intel's, but the kernel's name still says what it is.
    if "ARM64" not in platform.version():
        raise _unsupported("is a Mac with an Intel processor")
    if _numbers(platform.release()) < _OLDEST_DARWIN:
        raise _unsupported("runs macOS 14 or older")
    return "macos-aarch64-none"


def _linux_target() -> str:
    processor = platform.machine()
    if processor not in ("x86_64", "aarch64"):
        raise _unsupported(f"has a processor of the kind {processor}")
    library, version = platform.libc_ver()
    if library != "glibc":
        raise _unsupported("runs a Linux without glibc")
    if _numbers(version) < _OLDEST_GLIBC:
        raise _unsupported(f"has glibc {version}")
    return f"linux-{processor}-gnu"


def _has_nvidia_card() -> bool:
    """The driver's tool may be installed where there is no card, so it is asked for a list."""
    listing = QProcess()
    listing.start("nvidia-smi", ["--list-gpus"])
    listing.waitForFinished(10_000)
    return b"GPU 0" in bytes(listing.readAllStandardOutput())


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def _unsupported(fact: str) -> Refusal:
    return Refusal(f"This computer {fact}. {_SUPPORTED}")

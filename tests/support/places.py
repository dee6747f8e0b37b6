"""Where the tests' real data is."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "resources" / "sample" / "rotterdam.tif"
QUESTION_MARK = "?" if os.name == "posix" else ""  # Windows allows none in a file's name
needs_posix = pytest.mark.skipif(os.name != "posix", reason="uses signals, limits or names that Windows lacks")


def reference(relative):
    """Return a path in the folder of reference data, or skip the test if there is no such folder."""
    if "AQE_TEST_DATA" not in os.environ:
        pytest.skip("AQE_TEST_DATA does not name the folder of reference data")
    return Path(os.environ["AQE_TEST_DATA"]) / relative

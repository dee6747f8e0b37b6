"""Run by `qgis --code`: starts pytest in the desktop, so that tests meet the real window, canvas and interface."""

import os
import sys
from pathlib import Path

from qgis.PyQt.QtCore import QTimer


def run_tests():
    root = Path.cwd()
    sys.path[:0] = [str(root), str(root / "tests/plugin"), str(root / ".envs/pytest")]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import pytest

    arguments = [line for line in os.environ["AQE_PYTEST_ARGUMENTS"].splitlines() if line]
    # An unexpected dialog would wait for ever.
    settings = ["testpaths=tests/plugin", "faulthandler_timeout=600", "faulthandler_exit_on_timeout=true"]
    status = pytest.main([*(f"--override-ini={setting}" for setting in settings), *arguments])
    Path(os.environ["AQE_PYTEST_STATUS"]).write_text(str(int(status)))
    sys.stdout.flush()
    # Quitting properly would ask whether to save the project.
    os._exit(0)


QTimer.singleShot(0, run_tests)

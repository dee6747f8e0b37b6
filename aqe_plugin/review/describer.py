"""Getting the features of a review's boxes from the engine, into a cache outside the review."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qgis.core import QgsProject
from qgis.PyQt.QtCore import QObject, QStandardPaths, QTimer, pyqtSignal

from aqe_plugin.engine_client.environment import engine_python
from aqe_plugin.engine_client.installer import own_engine_is_outdated
from aqe_plugin.engine_client.process import EngineTask
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.rasters import review_rasters

_KEPT_S = 30 * 24 * 3600
# Boxes that are drawn or corrected in quick succession share a process.
_GATHERING_MS = 1000
# The first may take minutes, and a box that is drawn meanwhile must not wait for it.
_MOST_TASKS = 2


def cache_folder(review: Path) -> Path:
    caches = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.GenericCacheLocation)
    return Path(caches, "aqe-features", hashlib.sha256(os.fsencode(review)).hexdigest()[:16])


def ready_engine() -> str:
    """Return the engine's Python, or refuse while it has yet to be set up or updated."""
    if not engine_python() or own_engine_is_outdated():
        raise Refusal("Set up the engine on the Detect page.")
    return engine_python()


class Describer(QObject):
    """`problem` says why boxes go without features, and `share` is how far the longest task has come."""

    delivered = pyqtSignal()
    changed = pyqtSignal()

    def __init__(self, review: Path) -> None:
        super().__init__()
        self.folder = cache_folder(review)
        self.problem = ""
        self._review = review
        self._waiting: list[np.ndarray] = []
        self._requests: dict[EngineTask, Path] = {}
        self._shares: dict[EngineTask, float] = {}
        self._has_asked = False
        self._timer = QTimer(self, singleShot=True, timeout=self.resume)

    @property
    def share(self) -> float | None:
        return next(iter(self._shares.values()), None)

    @property
    def busy(self) -> bool:
        return bool(self._shares) or self._timer.isActive()

    def ask(self, request: np.ndarray) -> None:
        self._waiting.append(request)
        self._timer.start(_GATHERING_MS if self._has_asked else 0)
        self._has_asked = True

    def resume(self) -> None:
        """Start on the boxes that wait, which may be possible now that the engine or the raster is there."""
        if not self._waiting or len(self._shares) >= _MOST_TASKS:
            return
        try:
            self._start(np.concatenate(self._waiting))
        except (Refusal, OSError) as error:
            self.problem = str(error)
        else:
            self._waiting = []
        self.changed.emit()

    def close(self) -> None:
        self._timer.stop()
        for task in list(self._shares):
            task.abandon()
            self._forget(task)

    def _start(self, request: np.ndarray) -> None:
        python = ready_engine()
        rasters = review_rasters([self._review], QgsProject.instance())
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{secrets.token_hex(8)}.request.npy"
        np.save(path, request)
        self._remove_unused_caches()
        self.problem = ""
        task = EngineTask(python, self, rasters.credentials)
        self._requests[task] = path
        self._shares[task] = 0.0
        task.progressed.connect(partial(self._take_progress, task))
        task.warned.connect(self._take_problem)
        task.succeeded.connect(partial(self._end, task))
        task.failed.connect(partial(self._fail, task, request))
        task.send(["describe", str(self._review), str(path), str(self.folder), *rasters.arguments])

    def _remove_unused_caches(self) -> None:
        """A folder is dated by its last request."""
        for folder in self.folder.parent.iterdir():
            if folder.stat().st_mtime < time.time() - _KEPT_S:
                shutil.rmtree(folder, ignore_errors=True)

    def _take_progress(self, task: EngineTask, event: dict[str, Any]) -> None:
        self._shares[task] = event["done"] / (event["total"] or 1)
        self.delivered.emit()
        self.changed.emit()

    def _take_problem(self, message: str) -> None:
        self.problem = message
        self.changed.emit()

    def _end(self, task: EngineTask, _: object) -> None:
        self._forget(task)
        self.delivered.emit()
        self.resume()
        self.changed.emit()

    def _fail(self, task: EngineTask, request: np.ndarray, message: str) -> None:
        self._forget(task)
        self._waiting.insert(0, request)
        self._take_problem(message)

    def _forget(self, task: EngineTask) -> None:
        del self._shares[task]
        self._requests.pop(task).unlink(missing_ok=True)

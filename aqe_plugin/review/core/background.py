"""One job at a time, off the window's thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event
from typing import Any

from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal

from aqe_plugin.errors import Refusal


class BackgroundJob(QObject):
    """A QgsTask would show every change of a filter in the status bar, and could wait behind a long detection."""

    finished = pyqtSignal(object)
    failed = pyqtSignal(str)
    _ended = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._future: Future[Any] | None = None
        self._stop = Event()
        self._next: Callable[[], Callable[[Event], Any]] | None = None
        self._ended.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._future is not None

    def start(self, job: Callable[[Event], Any]) -> None:
        """Run `job` in place of any other. It must end soon after its Event is set."""
        self.cancel()
        self._stop = Event()
        executor = ThreadPoolExecutor(1)
        self._future = executor.submit(job, self._stop)
        self._future.add_done_callback(self._ended.emit)
        executor.shutdown(wait=False)

    def start_next(self, prepare: Callable[[], Callable[[Event], Any]]) -> None:
        """Run the job that `prepare` returns, once any other has delivered. Of several that wait, the last is run."""
        if self.busy:
            self._next = prepare
        else:
            self.start(prepare())

    def finish(self) -> None:
        """Return once the job, and any that waits, have delivered."""
        while self._future:
            wait([self._future])
            self._deliver(self._future)

    def cancel(self) -> None:
        """Return once the job has let go of the file. Its result is dropped."""
        self._next = None
        if self._future:
            self._stop.set()
            wait([self._future])
            self._future = None

    def _deliver(self, future: Future[Any]) -> None:
        if future is self._future:
            self._future = None
            try:
                result = future.result()
            except Refusal as error:
                self.failed.emit(str(error))
            else:
                self.finished.emit(result)
            if self._next:
                self.start(self._next())

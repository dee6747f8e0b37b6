"""Child processes as tasks."""

from __future__ import annotations

import json
import platform
import re
import shlex
from collections import deque
from collections.abc import Callable
from typing import Any

from qgis.core import Qgis, QgsMessageLog
from qgis.PyQt.QtCore import QObject, QProcess, QProcessEnvironment, QTimer

from aqe_plugin.aqe_contract import error_codes
from aqe_plugin.aqe_contract.addresses import redacted
from aqe_plugin.engine_client.environment import child_variables
from aqe_plugin.task import Task

# PowerShell ends a string at a typographic apostrophe too.
_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")
# The engine's messages name its options; these say where the same is in QGIS.
_REMEDIES = {
    error_codes.DEVICE_FAILED: "In QGIS, set Device to CPU: it is on the Detect page, and in each algorithm's dialog.",
    error_codes.NEEDS_RASTER: "In QGIS, add that raster to the project, or open the review and click Locate.",
    error_codes.NEEDS_TORCH: "In the panel, that is Models → Engine set-up → Add PyTorch.",
}


def engine_command(python: str, arguments: list[str]) -> list[str]:
    return [python, "-I", "-X", "utf8", "-m", "aqe_engine", *arguments]


def shell_line(command: list[str]) -> str:
    """Return a command, without its secrets, to paste into a POSIX shell or, on Windows, into PowerShell."""
    words = [redacted(word) for word in command]
    if platform.system() == "Windows":
        return "& " + " ".join("'" + _POWERSHELL_QUOTE.sub(r"\g<0>\g<0>", word) + "'" for word in words)
    return shlex.join(words)


def _log(message: str) -> None:
    QgsMessageLog.logMessage(message, "AQE Detector", Qgis.MessageLevel.Info, notifyUser=False)


class ProcessTask(Task):
    """Any program. Each line that it prints is the stage of its progress."""

    def __init__(self, command: list[str], variables: dict[str, str], parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._ended = False
        self._last_lines: deque[str] = deque(maxlen=6)
        environment = QProcessEnvironment()
        for name, value in variables.items():
            environment.insert(name, value)
        self.process = QProcess(self)
        self.process.setProcessEnvironment(environment)
        self.process.readyReadStandardOutput.connect(self._read)
        self.process.readyReadStandardError.connect(self._read)
        self.process.finished.connect(self._exited)
        self.process.errorOccurred.connect(self._check_start)
        self.process.start(command[0], command[1:])

    @property
    def running(self) -> bool:
        return self.process.state() != QProcess.ProcessState.NotRunning

    def cancel(self) -> None:
        self._end(self.cancelled.emit, stop=True)

    def abandon(self) -> None:
        super().abandon()
        self._kill()

    def wait(self, is_cancelled: Callable[[], bool]) -> None:
        """Deliver the signals on a thread that has no event loop, until the task ends."""
        while self.running:
            if is_cancelled():
                self.cancel()
            self.process.waitForFinished(50)
        self._end(lambda: self.failed.emit(self._start_failure()))

    def _kill(self) -> None:
        if self.running:
            self.process.kill()
            self.process.waitForFinished(2000)

    def _end(self, announce: Callable[[], None], stop: bool = False) -> None:
        if not self._ended:
            self._ended = True
            if stop:
                self._kill()
            announce()

    def _read(self) -> None:
        for channel in (QProcess.ProcessChannel.StandardError, QProcess.ProcessChannel.StandardOutput):
            self.process.setReadChannel(channel)
            while self.process.canReadLine() or (not self.running and self.process.bytesAvailable()):
                if line := bytes(self.process.readLine()).decode(errors="replace").strip():
                    self._take(line)

    def _take(self, line: str) -> None:
        self._keep(line)
        self.progressed.emit({"stage": self._last_lines[-1][:80], "done": 0, "total": 0})

    def _keep(self, line: str) -> None:
        line = redacted(line)
        self._last_lines.append(line[:300])
        _log(line)

    def _start_failure(self) -> str:
        return f"{self.process.program()} could not be started: {self.process.errorString()}."

    def _check_start(self, error: QProcess.ProcessError) -> None:
        if error == QProcess.ProcessError.FailedToStart:
            # Windows reports this from inside start(), before anyone can listen.
            QTimer.singleShot(0, self._report_no_start)

    def _report_no_start(self) -> None:
        self._end(lambda: self.failed.emit(self._start_failure()))

    def _exited(self, code: int, status: QProcess.ExitStatus) -> None:
        self._read()
        self._conclude(code == 0 and status == QProcess.ExitStatus.NormalExit)
        if self.parent() is not None:
            self.deleteLater()

    def _conclude(self, clean_exit: bool) -> None:
        if clean_exit:
            self._end(lambda: self.succeeded.emit({}))
        else:
            self._end(lambda: self.failed.emit("\n".join(self._last_lines) or "The program stopped without a word."))


class EngineTask(ProcessTask):
    """One `aqe` command. The process starts at once and loads its libraries; `send` says what to do."""

    def __init__(self, python: str, parent: QObject | None = None, credentials: dict[str, str] | None = None) -> None:
        super().__init__(engine_command(python, ["standby"]), child_variables() | (credentials or {}), parent)
        self._errors: list[str] = []
        self._error_code = ""
        self._has_begun = False

    @property
    def could_not_read(self) -> bool:
        """Whether it failed on its raster before it had searched any of it."""
        return self._error_code == error_codes.BAD_RASTER and not self._has_begun

    def send(self, arguments: list[str]) -> None:
        """They go by standard input, so a signed address is not in the system's list of processes."""
        _log(shell_line(["aqe", *arguments]))
        self.process.write(json.dumps([*arguments, "--json"]).encode() + b"\n")
        self.process.closeWriteChannel()

    def _take(self, line: str) -> None:
        if not line.startswith('{"') or not line.endswith("}"):
            self._keep(line)
            return
        event: dict[str, Any] = json.loads(line)
        kind = event["event"]
        message = redacted(event.get("message", ""))
        if kind == "progress":
            self._has_begun |= event["done"] > 0
            self.progressed.emit(event)
        elif kind == "note":
            self.noted.emit(message)
        elif kind == "warning":
            self.warned.emit(message)
        elif kind == "error":
            self._error_code = event.get("code", error_codes.FAILED)
            remedy = _REMEDIES.get(self._error_code, "")
            self._errors.append(f"{message} {remedy}".strip())
        elif kind == "result":
            # The files are whole by now, and Python takes a while longer to exit.
            self._end(lambda: self.succeeded.emit(event))

    def _conclude(self, clean_exit: bool) -> None:
        if self._errors:
            message = "\n".join(self._errors)
        elif self._last_lines and self.process.exitStatus() == QProcess.ExitStatus.NormalExit:
            message = f"The engine stopped unexpectedly: {self._last_lines[-1]}"
        else:
            message = "The engine stopped unexpectedly. It may have run out of memory; close other programs and retry."
        self._end(lambda: self.failed.emit(message))

"""How a command talks: to a person at a terminal, or to a program in JSON lines."""

import errno
import functools
import io
import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from aqe_contract import error_codes
from aqe_contract.addresses import redacted
from aqe_engine.errors import AqeError
from aqe_engine.process import INTERRUPTED_STATUS, ending_on_interrupt, owning_process
from aqe_engine.reporting import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PROGRESS_INTERVAL_S = 0.1
_NO_RUNTIME = (
    "Windows could not load one of the engine's libraries. They need the latest Microsoft Visual C++ Redistributable: "
    "install it from https://aka.ms/vs/17/release/vc_redist.x64.exe and try again."
)


class Console(Reporter):
    """Talks to a person: results on standard output, and all else, with a progress bar, on standard error."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._stages: dict[str, TaskID] = {}

    def progress(self, stage: str, done: float, total: float, **figures: float) -> None:
        if not sys.stderr.isatty():
            return
        if self._bar is None:
            import rich.console
            import rich.progress

            self._bar = rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True)
            self._bar.start()
        if stage not in self._stages:
            self._stages[stage] = self._bar.add_task(stage)
        text = f"{stage}, loss {figures['loss']:.3f}" if "loss" in figures else stage
        self._bar.update(self._stages[stage], completed=done, total=total, description=text)

    def note(self, message: str) -> None:
        print(redacted(message), file=sys.stderr)

    def warning(self, message: str) -> None:
        self.note(f"Warning: {message}")

    def error(self, message: str, code: str) -> None:
        self.close()
        self.note(f"Error: {message}")

    def result(self, text: str, **facts: Any) -> None:
        """End the command with `text` for a person, or `facts` for a program."""
        self.close()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # on Windows, a pipe's code page lacks most letters
        print(text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


class JsonConsole(Console):
    """Talks to a program, in the events of docs/formats.md."""

    _last_stage = ""
    _last_progress_s = 0.0

    def progress(self, stage: str, done: float, total: float, **figures: float) -> None:
        is_milestone = stage != self._last_stage or done >= total
        if is_milestone or time.monotonic() - self._last_progress_s > _PROGRESS_INTERVAL_S:
            self._last_stage = stage
            self._last_progress_s = time.monotonic()
            self._emit("progress", stage=stage, done=done, total=total, **figures)

    def note(self, message: str) -> None:
        self._emit("note", message=redacted(message))

    def warning(self, message: str) -> None:
        self._emit("warning", message=redacted(message))

    def error(self, message: str, code: str) -> None:
        self._emit("error", message=redacted(message), code=code)

    def result(self, text: str, **facts: Any) -> None:
        self._emit("result", **facts)

    def _emit(self, event: str, **facts: Any) -> None:
        print(json.dumps({"event": event, **facts}, default=str), flush=True)


def with_console(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--json` and a `Console` as its first argument, and turn failures into messages."""

    @click.option("--json", "as_json", is_flag=True, help="Write events as JSON lines, for another program.")
    @functools.wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        console = JsonConsole() if as_json else Console()
        try:
            with owning_process(), ending_on_interrupt(lambda: console.error("Stopped.", error_codes.INTERRUPTED)):
                command(console, **arguments)
        except AqeError as error:
            console.error(str(error), error.code)
            sys.exit(1)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                console.error("The disk is full. Free some space and run again.", error_codes.DISK_FULL)
            else:
                console.error(str(error), error_codes.FAILED)
            sys.exit(1)
        except ImportError as error:
            if "DLL load failed" not in str(error):
                raise
            console.error(f"{_NO_RUNTIME} ({error})", error_codes.FAILED)
            sys.exit(1)
        except KeyboardInterrupt:
            console.error("Stopped.", error_codes.INTERRUPTED)
            sys.exit(INTERRUPTED_STATUS)
        finally:
            console.close()

    return run


def table(rows: Iterable[Sequence[object]]) -> str:
    """Return rows as aligned plain text: the first column to the left, the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)

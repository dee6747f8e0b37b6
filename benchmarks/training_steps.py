"""Where the time and memory of `aqe train` and `aqe retrain` go, on the CPU.

usage: python benchmarks/training_steps.py DATA... [--steps 3] [--minutes 0.75]

`aqe train` goes on from `fast` for some steps of 8 crops of 640 px. `aqe retrain` has its defaults but for the time.
It needs a POSIX system.
"""

import argparse
import contextlib
import io
import json
import pkgutil
import resource
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from aqe_engine.cli import main as aqe
from aqe_engine.cli.console import table

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_LOOP = "other work of a step"
# Each is timed less the others that it calls, under the name by which its caller knows it.
_PARTS = {
    "reading labels": ["aqe_training.labels:read_labels"],
    "decoding imagery": ["aqe_training.crops.source:Atlas"],
    "remembering": ["aqe_training.retraining.run:find_examples"],
    "equalising": ["aqe_training.output.folder:equalise"],
    "ONNX": ["aqe_training.output.folder:export_onnx"],
    "int8": ["aqe_training.output.folder:export_int8"],
    "scoring and calibration": ["aqe_training.evaluation:search_samples", "aqe_training.evaluation:score"],
    "checkpoints": ["aqe_training.fitting.checkpoint:Checkpoint.save"],
    _LOOP: ["aqe_training.training:fit", "aqe_training.retraining.fine_tuning:fit"],
}
_STEP_PARTS = {
    "crops": ["aqe_training.crops.source:Crops.batch"],
    "forward": [
        "aqe_training.losses.dense:DenseObjective.forward",
        "aqe_training.retraining.objectives:BranchObjective.forward",
    ],
    "backward": ["torch:Tensor.backward"],
    "optimiser": ["torch:GradScaler.step"],
}


class Stopwatch:
    def __init__(self) -> None:
        self.started_s = time.perf_counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.step_ends_s: list[float] = []
        self._running: list[str] = []

    def watch(self, part: str, target: str) -> None:
        place, _, name = target.replace(":", ":.").rpartition(".")
        owner = pkgutil.resolve_name(place.replace(":.", ":"))
        work = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            if part in _STEP_PARTS and self._running[-1:] != [_LOOP]:
                return work(*arguments, **keywords)
            self._running.append(part)
            started_s = time.perf_counter()
            result = work(*arguments, **keywords)
            ended_s = time.perf_counter()
            self.seconds[self._running.pop()] += ended_s - started_s
            for caller in self._running[-1:]:
                self.seconds[caller] -= ended_s - started_s
            if part == "optimiser":
                self.step_ends_s.append(ended_s)
            return result

        setattr(owner, name, timed)


def measure(*arguments: object) -> dict[str, str]:
    """Run a command in this process, which must be a fresh one."""
    clock = Stopwatch()
    for part, targets in (_PARTS | _STEP_PARTS).items():
        for target in targets:
            clock.watch(part, target)
    imports_s = time.perf_counter() - clock.started_s
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        aqe([*map(str, arguments), "--device", "cpu", "--json"])
    ended_s = time.perf_counter()
    steps = len(clock.step_ends_s)
    if (last := json.loads(output.getvalue().splitlines()[-1]))["event"] != "result":
        raise RuntimeError(last)
    seconds = {
        "in all": ended_s - clock.started_s,
        "to the end of the first step": clock.step_ends_s[0] - clock.started_s,
        "after the last step": ended_s - clock.step_ends_s[-1],
        "imports": imports_s,
        **{part: clock.seconds[part] for part in _PARTS if part != _LOOP},
    }
    step_ms = {part: 1000 * clock.seconds[part] / steps for part in (*_STEP_PARTS, _LOOP)}
    return {
        **{f"{name}, s": f"{value:.1f}" for name, value in seconds.items()},
        "steps": str(steps),
        "a step, ms": f"{sum(step_ms.values()):.0f}",
        **{f"  {name}, ms": f"{value:.0f}" for name, value in step_ms.items()},
        "peak memory, MB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_BYTES / 1e6:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=0.75)
    arguments = parser.parse_args()
    columns = {}
    for data in arguments.data:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            config = Path(folder, "config.toml")
            config.write_text(f'parent = "fast"\nsteps = {arguments.steps}\ncrops.batch = 8\n')
            options = {"train": ("--config", config), "retrain": ("--model", "fast", "--minutes", arguments.minutes)}
            for command, given in options.items():
                run = pool.submit(measure, command, data, "-o", Path(folder, command), *given)
                columns[f"{command} {Path(*data.parts[-2:])}"] = run.result()
    rows = [(name, *(column[name] for column in columns.values())) for name in next(iter(columns.values()))]
    print(table([("", *columns), *rows]))


if __name__ == "__main__":
    main()

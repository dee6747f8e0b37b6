"""The training loop."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from aqe_engine.errors import AqeError
from aqe_engine.network.detector import Detector
from aqe_engine.reporting import Reporter
from aqe_training.config import Config
from aqe_training.crops.source import Crops
from aqe_training.fitting.checkpoint import Checkpoint
from aqe_training.fitting.devices import Team, low_precision
from aqe_training.fitting.optimiser import Average, make_optimiser, rate_factor
from aqe_training.fitting.threads import on_spare_cores

_DEFAULT_STEPS = 16_000
_STEPS_A_REPORT = 10  # reading the loss makes a GPU wait
_SECONDS_A_CHECKPOINT = 30


class FitError(AqeError):
    """Keeps the `cause` apart, for a caller whose user has no config to change."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause


class Fitted(NamedTuple):
    """The averaged network, the work that went into it, and the network as it was at the `early_step`, if any."""

    network: Detector
    steps: int
    seconds: float
    early: Detector | None


@contextmanager
def naming_a_full_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise FitError("The GPU ran out of memory.", "Lower crops.batch or crops.memory_gb in the config.") from error


@naming_a_full_gpu()
def fit(
    objective: nn.Module,
    crops: Crops,
    config: Config,
    team: Team,
    report: Reporter,
    checkpoint: Checkpoint | None = None,
    early_step: int | None = None,
) -> Fitted:
    """Minimise `objective`, going on from `checkpoint` if that has been saved before."""
    device, settings = team.device, config.optimiser
    objective.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    network = cast(Detector, objective.network)
    average, optimiser = Average(network, settings.ema_steps), make_optimiser(objective, settings)
    saved = nn.ModuleDict({"objective": objective, "average": average.network})
    step, seconds = checkpoint.restore(saved, optimiser) if checkpoint else (0, 0.0)
    if step:
        report.note(f"Going on from step {step}.")

    if config.compile:
        network.compile(dynamic=False)
    torch.backends.cudnn.benchmark = True
    forward = DistributedDataParallel(objective, find_unused_parameters=True) if team.size > 1 else objective
    dtype = low_precision(device) if config.mixed_precision else None
    scaler = torch.GradScaler(device.type, enabled=dtype == torch.float16)
    most_steps, most_seconds = _limits(config, crops.steps_an_epoch / team.size)

    def take_step(step: int, progress: float) -> Tensor:
        for group in optimiser.param_groups:
            group["lr"] = group["peak_rate"] * rate_factor(step, progress, settings)
        batch = crops.batch(step)
        with torch.autocast(device.type, dtype, enabled=dtype is not None):
            loss = forward(batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(objective.parameters(), settings.clip_norm)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        average.update(step)
        return loss.detach()

    started, first_step, saved_at, losses, early = time.monotonic() - seconds, step, seconds, [], None
    # A run without a time limit keeps its threads, and so gives the same weights every time.
    with on_spare_cores(enabled=device.type == "cpu" and config.minutes is not None) as follow_load:
        while (progress := team.agree(max(step / most_steps, seconds / most_seconds))) < 1:
            follow_load()
            if step == early_step:
                early = copy.deepcopy(average.network)
            losses.append(take_step(step, progress))
            if step == first_step:  # decoding and compiling come out of the budget, but not out of the schedule's start
                setup = time.monotonic() - started - seconds
                started, most_seconds = started + setup, max(most_seconds - setup, 1e-3)
            step, seconds = step + 1, time.monotonic() - started

            progress = min(1, max(step / most_steps, seconds / most_seconds))
            if device.type == "cpu" or step % _STEPS_A_REPORT == 0 or progress == 1:
                left = seconds / progress - seconds if progress else most_seconds  # a coarse clock may not have moved
                report.progress("Training", progress, 1, loss=_finite_mean(losses, step), seconds_left=left)
                losses.clear()
                if checkpoint and team.rank == 0 and (seconds - saved_at > _SECONDS_A_CHECKPOINT or progress == 1):
                    checkpoint.save(saved, optimiser, step, seconds)
                    saved_at = seconds
    torch.backends.cudnn.benchmark = False  # tiles come in many sizes, and tuning for each would outlast a search
    return Fitted(cast(Detector, average.network), step, seconds, cast(Detector | None, early))


def _finite_mean(losses: list[Tensor], step: int) -> float:
    if not math.isfinite(mean := torch.stack(losses).mean().item()):
        raise FitError(
            f"Training diverged at step {step}.", "Lower optimiser.rate in the config, and check the labels."
        )
    return mean


def _limits(config: Config, steps_an_epoch: float) -> tuple[float, float]:
    """Return the most steps and the most seconds."""
    if not (config.steps or config.epochs or config.minutes):
        return _DEFAULT_STEPS, math.inf
    steps = min(config.steps or math.inf, (config.epochs or math.inf) * steps_an_epoch)
    return steps, 60 * (config.minutes or math.inf)

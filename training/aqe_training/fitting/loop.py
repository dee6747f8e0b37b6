"""The training loop."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from aqe_engine.errors import AqeError
from aqe_engine.reporting import Reporter
from aqe_training.config import FitConfig
from aqe_training.fitting.checkpoint import Checkpoint
from aqe_training.fitting.devices import Replica, low_precision, on_spare_cores
from aqe_training.fitting.optimiser import Ema, make_optimiser, rate_factor

_DEFAULT_STEPS = 16_000
_STEPS_A_REPORT = 10  # reading the loss makes a GPU wait


class FitError(AqeError):
    """Keeps the `cause` apart, for a caller whose user has no config to change."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause


class Objective[Network: nn.Module](nn.Module):
    """What training minimises: `forward` takes a batch to its loss. `network` is the part that is kept."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network


class Batches(Protocol):
    """Gives the same batch for the same step, so that a resumed run sees what an unbroken one would."""

    steps_an_epoch: float

    def batch(self, step: int) -> object: ...


@dataclass
class Fitted[Network: nn.Module]:
    """The EMA of the network, the work that went into it, and the EMA as it was at the `snapshot_step`, if any."""

    network: Network
    steps: int
    seconds: float
    snapshot: Network | None


@contextmanager
def reporting_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise FitError("The GPU ran out of memory.", "Lower crops.batch or crops.memory_gb in the config.") from error


@reporting_out_of_memory()
def fit[Network: nn.Module](
    objective: Objective[Network],
    batches: Batches,
    config: FitConfig,
    replica: Replica,
    report: Reporter,
    checkpoint: Checkpoint | None = None,
    snapshot_step: int | None = None,
) -> Fitted[Network]:
    """Minimise `objective`, going on from `checkpoint` if that has been saved before."""
    is_on_cpu = replica.device.type == "cpu"
    trainer = _Trainer(objective, config, replica)
    step, seconds = checkpoint.restore(trainer.modules, trainer.optimiser) if checkpoint else (0, 0.0)
    if step:
        report.note(f"Going on from step {step}.")
    schedule = _Schedule(config, batches.steps_an_epoch / replica.world_size, step, seconds)
    losses = []
    snapshot = None

    torch.backends.cudnn.benchmark = True
    # A run without a time limit keeps its threads, and so gives the same weights every time.
    with on_spare_cores(enabled=is_on_cpu and config.minutes is not None) as follow_load:
        while (progress := replica.broadcast(schedule.progress)) < 1:
            follow_load()
            if schedule.step == snapshot_step:
                snapshot = copy.deepcopy(trainer.ema.module)
            losses.append(trainer.take_step(batches.batch(schedule.step), schedule.step, progress))
            schedule.advance()

            is_last = schedule.progress == 1
            if is_on_cpu or is_last or schedule.step % _STEPS_A_REPORT == 0:
                loss = _finite_mean(losses, schedule.step)
                losses.clear()
                report.progress("Training", schedule.progress, 1, loss=loss, seconds_left=schedule.seconds_left)
                if checkpoint and replica.rank == 0 and (is_last or checkpoint.is_due(schedule.seconds)):
                    checkpoint.save(trainer.modules, trainer.optimiser, schedule.step, schedule.seconds)
    torch.backends.cudnn.benchmark = False  # tiles come in many sizes, and tuning for each would outlast a search
    return Fitted(cast(Network, trainer.ema.module), schedule.step, schedule.seconds, cast(Network | None, snapshot))


class _Trainer:
    """An objective on its device, with its optimiser and its EMA. `modules` holds all that a checkpoint must."""

    def __init__(self, objective: Objective, config: FitConfig, replica: Replica) -> None:
        objective.to(replica.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.ema = Ema(objective.network, config.optimiser.ema_steps)
        self.optimiser = make_optimiser(objective, config.optimiser)
        self.modules = nn.ModuleDict({"objective": objective, "average": self.ema.module})
        if config.compile:
            objective.network.compile(dynamic=False)
        self._objective = objective
        self._forward: nn.Module = objective
        if replica.world_size > 1:
            self._forward = DistributedDataParallel(objective, find_unused_parameters=True)
        self._config = config.optimiser
        self._device = replica.device
        self._dtype = low_precision(replica.device) if config.mixed_precision else None
        self._scaler = torch.GradScaler(replica.device.type, enabled=self._dtype == torch.float16)

    def take_step(self, batch: object, step: int, progress: float) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_rate"] * rate_factor(step, progress, self._config)
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype is not None):
            loss = self._forward(batch)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self._objective.parameters(), self._config.clip_norm)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.optimiser.zero_grad()
        self.ema.update(self._objective.network, step)
        return loss.detach()


class _Schedule:
    """How far a run has come towards the nearer of its limits, in steps and in seconds."""

    def __init__(self, config: FitConfig, steps_an_epoch: float, step: int, seconds: float) -> None:
        self.step = step
        self.seconds = seconds
        self._most_steps, self._most_seconds = _limits(config, steps_an_epoch)
        self._first_step = step
        self._started_s = time.monotonic() - seconds

    @property
    def progress(self) -> float:
        return min(1, max(self.step / self._most_steps, self.seconds / self._most_seconds))

    @property
    def seconds_left(self) -> float:
        if not self.progress:  # a coarse clock may not have moved
            return self._most_seconds
        return self.seconds / self.progress - self.seconds

    def advance(self) -> None:
        if self.step == self._first_step:
            # Decoding and compiling come out of the time allowed, but not out of the warm-up.
            setup_s = time.monotonic() - self._started_s - self.seconds
            self._started_s += setup_s
            self._most_seconds = max(self._most_seconds - setup_s, 1e-3)
        self.step += 1
        self.seconds = time.monotonic() - self._started_s


def _finite_mean(losses: list[Tensor], step: int) -> float:
    if not math.isfinite(mean := torch.stack(losses).mean().item()):
        raise FitError(
            f"Training diverged at step {step}.", "Lower optimiser.rate in the config, and check the labels."
        )
    return mean


def _limits(config: FitConfig, steps_an_epoch: float) -> tuple[float, float]:
    """Return the most steps and the most seconds."""
    if not (config.steps or config.epochs or config.minutes):
        return _DEFAULT_STEPS, math.inf
    steps = min(config.steps or math.inf, (config.epochs or math.inf) * steps_an_epoch)
    return steps, 60 * (config.minutes or math.inf)

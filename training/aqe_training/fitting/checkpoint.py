"""The state of a run, in one safetensors file that is replaced whole."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from aqe_engine.errors import AqeError
from aqe_engine.staging import staged

INTERVAL_S = 30
SUFFIX = "checkpoint.safetensors"
"""What the name of every checkpoint ends in."""


@dataclass
class Checkpoint:
    """Saves `modules` and `optimiser`. `fingerprint` describes the run, so that another cannot take it up."""

    path: Path
    fingerprint: str
    _saved_at_s: float = 0.0

    def is_due(self, seconds: float) -> bool:
        """Tell whether a run that has taken so many seconds should be saved again."""
        return seconds - self._saved_at_s > INTERVAL_S

    def save(self, modules: nn.Module, optimiser: torch.optim.Optimizer, step: int, seconds: float) -> None:
        tensors = {f"modules/{name}": value for name, value in modules.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        facts = {"fingerprint": self.fingerprint, "step": str(step), "seconds": str(seconds)}
        with staged(self.path) as path:
            path.write_bytes(safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}, facts))
        self._saved_at_s = seconds

    def restore(self, modules: nn.Module, optimiser: torch.optim.Optimizer) -> tuple[int, float]:
        """Load the saved state, if there is one, and return the steps and seconds that it had taken."""
        folder = self.path.parent
        if any(
            not each.name.endswith(SUFFIX) for each in folder.glob("[!.]*")
        ):  # the folder is deleted when the run ends
            raise AqeError(f"{folder} is in the way of the run's working files. Move it, or choose another name.")
        if not self.path.exists():
            return 0, 0.0
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                facts = file.metadata()
        except safetensors.SafetensorError as error:
            raise AqeError(f"The stopped run's checkpoint is damaged. Delete {folder} and run again.") from error
        if facts["fingerprint"] != self.fingerprint:
            raise AqeError(
                f"{folder} holds a stopped run with other data or settings. "
                "Delete that folder, or choose another output."
            )
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, value in safetensors.torch.load(self.path.read_bytes()).items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = value
        modules.load_state_dict(groups.pop("modules"))
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        # Fused optimisers need each moment laid out in memory as its parameter is.
        state = {
            int(index): {
                k: torch.empty_like(parameters[int(index)]).copy_(v) if v.ndim else v for k, v in saved.items()
            }
            for index, saved in groups.items()
        }
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        self._saved_at_s = float(facts["seconds"])
        return int(facts["step"]), self._saved_at_s

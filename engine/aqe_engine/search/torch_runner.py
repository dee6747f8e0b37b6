"""Running a model through torch, which is how a GPU is used."""

import threading

import numpy as np
import torch

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.folder import Model
from aqe_engine.network.weights import fold_batch_norm, load_network


class TorchRunner:
    """Runs one batch at a time, and halves the batch for good whenever the device runs out of memory."""

    def __init__(self, model: Model, device: str, *, half: bool) -> None:
        self._network, self._device = load_network(model), torch.device(device)
        fold_batch_norm(self._network)
        torch.backends.cudnn.allow_tf32 = half  # or float32 would keep only ten bits
        dtype = torch.float16 if half else torch.float32
        try:
            self._network.to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            raise AqeError(f"The GPU cannot take the model ({error}). Free some room, or use --device cpu.") from error
        self._batch = 64
        self._turn = threading.Lock()

    def __call__(self, pixels: Array, min_score: float) -> Array:
        found: list[Array] = []
        done = 0
        while done < len(pixels):
            batch = pixels[done : done + self._batch]
            try:
                found.append(self._run(batch, min_score))
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise AqeError(
                        "The GPU has no room for one tile. Lower --tile-size, or use --device cpu."
                    ) from error
                self._batch = len(batch) // 2
            except RuntimeError as error:
                if self._device.type == "cpu":
                    raise
                raise AqeError(f"The GPU failed ({error}). Lower --tile-size, or use --device cpu.") from error
            else:
                found[-1][:, 0] += done
                done += len(batch)
        return np.concatenate(found)

    @torch.inference_mode()
    def _run(self, pixels: Array, min_score: float) -> Array:
        batch = torch.from_numpy(pixels)
        if self._device.type == "cuda":
            batch = batch.pin_memory()
        with self._turn:
            prediction = self._network(batch.to(self._device, non_blocking=True))
            return self._network.select(prediction, torch.tensor(min_score)).packed().cpu().numpy()

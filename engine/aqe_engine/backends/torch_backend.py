"""Running a model through torch, which is how a GPU is used."""

import threading
from pathlib import Path

import numpy as np
import torch

from aqe_contract import error_codes
from aqe_engine.backends.candidates import candidates
from aqe_engine.backends.opinions import opinions
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.folder import Model
from aqe_engine.network.detector import Detector, Prediction
from aqe_engine.network.second_look import Packed, SecondLook
from aqe_engine.network.weights import fold_batch_norm, load_network, load_weights

_CHIPS_A_BATCH = 2048


class TorchBackend:
    """Runs one batch at a time.

    Whenever the device runs out of memory it halves the batch for good. Some cards overflow in half precision, and
    from the first sign of that it runs in float32.
    """

    def __init__(self, model: Model, device: str, *, half: bool) -> None:
        self._model = model
        self._device = torch.device(device)
        self._is_half = half
        self._network = self._load()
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
                    raise _failure("The GPU has no room for one tile. Lower --tile-size") from error
                self._batch = len(batch) // 2
            except RuntimeError as error:
                if self._device.type == "cpu":
                    raise
                raise _failure(f"The GPU failed ({error}). Lower --tile-size") from error
            else:
                found[-1]["image"] += done
                done += len(batch)
        return np.concatenate(found)

    def _load(self) -> Detector:
        network = load_network(self._model)
        fold_batch_norm(network)
        dtype = torch.float16 if self._is_half else torch.float32
        try:
            return network.to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            raise _failure(f"The GPU cannot take the model ({error}). Free some room") from error

    @torch.inference_mode()
    def _run(self, pixels: Array, min_score: float) -> Array:
        batch = torch.from_numpy(pixels)
        if self._device.type == "cuda":
            batch = batch.pin_memory()
        with self._turn:
            prediction = self._predict(batch.to(self._device, non_blocking=True))
            selection = self._network.select(prediction, torch.tensor(min_score))
            return candidates(**{name: part.cpu().numpy() for name, part in selection._asdict().items()})

    def _predict(self, batch: torch.Tensor) -> Prediction:
        # With TF32, float32 would keep only ten bits.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=self._is_half):
            prediction = self._network(batch)
        if prediction.logits.isfinite().all() & prediction.codes.isfinite().all():
            return prediction
        if not self._is_half:
            raise _failure(f"The model {self._model.card.name} gives no numbers on this device. Copy it again")
        self._is_half = False
        self._network = self._load()
        return self._predict(batch)


class TorchLook:
    """Runs a second look in float32, which costs a GPU little."""

    def __init__(self, path: Path, classes: int, device: str) -> None:
        self._classes = classes
        self._device = device
        self._network = Packed(load_weights(SecondLook(classes), path)).to(device)

    @torch.inference_mode()
    def __call__(self, chips: Array, sides_px: Array) -> Array:
        inputs = torch.from_numpy(chips), torch.from_numpy(sides_px.astype(np.float32))
        batches = zip(*(each.split(_CHIPS_A_BATCH) for each in inputs), strict=True)
        try:
            packed = torch.cat([self._network(*(each.to(self._device) for each in batch)).cpu() for batch in batches])
        except RuntimeError as error:
            raise _failure(f"The GPU failed ({error}). Lower --tile-size") from error
        return opinions(packed.numpy(), self._classes)


def _failure(cause_and_remedy: str) -> AqeError:
    return AqeError(f"{cause_and_remedy}, or use --device cpu.", error_codes.DEVICE_FAILED)

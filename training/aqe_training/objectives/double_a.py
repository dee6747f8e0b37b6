"""Double-A: the longer a box, the more an error in its angle costs it in IoU, and the more its angle is weighted."""

from collections.abc import Callable

from torch import Tensor

SENSITIVITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda ratio: 1.078 - 1.376 * ratio,
    "quadratic": lambda ratio: 0.916 - 2.013 * ratio**2,
    "gaussian": lambda ratio: (-3.386 * ratio**2).exp() - 0.044,
}


def aspect_factor(boxes: Tensor, sensitivity: str) -> Tensor:
    """Return the paper's A, from 0.5 for a square to 1 for a long box; without a sensitivity, 0.5 for all."""
    ratio = boxes[..., 2:4].amin(-1) / boxes[..., 2:4].amax(-1)
    return ratio * 0 + 0.5 if sensitivity == "none" else (2 * SENSITIVITIES[sensitivity](ratio)).clamp(0.5, 1)


def double_a(cross_entropy: Tensor, boxes: Tensor, sensitivity: str, gamma: float) -> Tensor:
    """Return `2A (1 - p)^(gamma (1 - A)) CE`, where p is the true bin's share; without a sensitivity, just CE."""
    if sensitivity == "none":
        return cross_entropy
    factor = aspect_factor(boxes, sensitivity)
    return 2 * factor * (1 - (-cross_entropy).exp()) ** (gamma * (1 - factor)) * cross_entropy

"""From a damaged picture and what happened to it, to a goal."""

import torch
from torch import Tensor

from .fill import fill
from .inpainting import Inpainting
from .noise import estimate_noise
from .observation import Observation
from .operators import Degradation, luma
from .restoration import Restoration

LEAST_NOISE = 0.002  # a little over the error of 8-bit files: no picture is trusted more


def undo(
    operator: Degradation, picture: Tensor, known: Tensor, noise: float | None, device: torch.device
) -> Inpainting | Restoration:
    """`known` has the picture's batch and size. A `noise` of None is estimated; heavy work is done on `device`."""
    values = fill(luma(picture) if operator.greyscale else picture, known)  # what is under the mask must not leak
    observation = Observation(operator, values, known, bool(known.min() < 1))
    if operator.is_identity and not noise:
        return Inpainting.of(observation)
    items = zip(values.split(1), known.split(1), strict=True)
    levels = [estimate_noise(*item) if noise is None else noise for item in items]
    return Restoration.of(observation, torch.tensor(levels).clamp(min=LEAST_NOISE).view(-1, 1, 1, 1), device)

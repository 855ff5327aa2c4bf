"""From a damaged picture and what happened to it, to a goal."""

import math
from bisect import bisect

import torch
from torch import Tensor

from .fill import fill
from .inpainting import Inpainting
from .noise import estimate_noise
from .observation import Observation
from .operators import Degradation, luma
from .restoration import Restoration

LEAST_NOISE = 0.002  # a little over the error of 8-bit files: no picture is trusted more
MEASURED_FRAMES = 5


def undo(
    operator: Degradation,
    picture: Tensor,
    known: Tensor,
    noise: float | None,
    device: torch.device,
    video: bool = False,
) -> Inpainting | Restoration:
    """`known` has the picture's batch and size. A `noise` of None is estimated; heavy work is done on `device`."""
    values = torch.empty_like(picture[:, : 1 if operator.greyscale else 3], memory_format=torch.contiguous_format)
    seen = [item for item, each in enumerate(known) if each.any() or not video] or [0]
    for item in range(len(picture)):
        near = seen[max(0, bisect(seen, item) - 1)]  # a frame that is all new starts as the last known one
        source = luma(picture[near, None]) if operator.greyscale else picture[near, None]
        values[item] = fill(source, known[near, None])[0]  # what is under the mask must not leak
    observation = Observation(operator, values, known, bool(known.min() < 1))
    if operator.is_identity and not noise:
        return Inpainting.of(observation)
    measured = seen[:: math.ceil(len(seen) / MEASURED_FRAMES)] if video else seen
    levels = torch.tensor(
        [estimate_noise(values[at, None], known[at, None]) if noise is None else noise for at in measured]
    )
    if video:  # one level for all, or the grain that is left would flicker
        levels = levels.median().expand(len(values))
    return Restoration.of(observation, levels.clamp(min=LEAST_NOISE).view(-1, 1, 1, 1), device)

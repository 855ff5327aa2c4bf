"""Making masks, filling them and pasting through them."""

import torch.nn.functional as F
from torch import Tensor


def fill(values: Tensor, known: Tensor) -> Tensor:
    """Keeps `values` where `known` is 1 and spreads them over the rest, through a pyramid, in linear time."""
    return _spread(values * known, known)


def paste(values: Tensor, known: Tensor, picture: Tensor) -> Tensor:
    """Restores the known pixels, and carries their correction smoothly into the hole so that no seam is left."""
    correction = fill(values - picture, (known > 0.95).float())
    return (picture + correction).clamp(0, 1).lerp(values, known)


def grow(mask: Tensor, radius: int) -> Tensor:
    side = 2 * radius + 1
    return F.max_pool2d(F.max_pool2d(mask, (1, side), 1, (0, radius)), (side, 1), 1, (radius, 0))


def split(values: Tensor) -> Tensor:
    """Per item, the value half way between the means of those above it and those below."""
    threshold = values.mean((2, 3), keepdim=True)
    for _ in range(10):
        above = values > threshold
        means = [(values * side).sum((2, 3), True) / side.sum((2, 3), True).clamp(min=1) for side in (above, ~above)]
        threshold = (means[0] + means[1]) / 2
    return threshold


def _spread(weighted: Tensor, weight: Tensor) -> Tensor:
    height, width = weight.shape[-2:]
    if max(height, width) == 1:
        return weighted / weight.clamp(min=1e-12)
    sums, mass = _halve(weighted), _halve(weight)
    boost = 1 / mass.clamp(min=0.25)  # a cell that is a quarter known counts as known one level up
    coarse = _spread(sums * boost, mass * boost)
    return weighted + (1 - weight) * F.interpolate(coarse, scale_factor=2, mode="bilinear")[..., :height, :width]


def _halve(planes: Tensor) -> Tensor:
    height, width = planes.shape[-2:]
    padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, 3, stride=1), 2)

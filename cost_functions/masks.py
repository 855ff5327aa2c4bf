"""Making masks, filling them and pasting through them.

Grey means one thing: the place is held to its source until the noise has fallen to that share of its first level.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

RESIDUE = 0.02  # what brushes and file formats leave in a mask's black
PAINTED = 0.66  # from here a place is plainly painted over. One click of the editor's brush gives 0.7
FADE = 0.25  # the grey by which a pasted source has given way to the model's picture


def as_meant(mask: Tensor) -> Tensor:
    """Black where nearly so, and white where plainly painted. Greys up to a half stay."""
    return mask.maximum((mask - 0.5).mul_(0.5 / (PAINTED - 0.5)).add_(0.5)).clamp_(0, 1).mul_(mask > RESIDUE)


def held(known: Tensor, noise_left: float) -> Tensor:
    """1 where the source is still held, with that share of the first noise left."""
    return (known > 1 - noise_left).float()


def fill(values: Tensor, known: Tensor) -> Tensor:
    """Keeps `values` where `known` is 1 and spreads them over the rest, through a pyramid, in linear time."""
    return _spread(values * known, known)


def solid(known: Tensor) -> Tensor:
    """1 in holes, but not in specks and hairlines, which their neighbours fill well."""
    return grow(1 - grow((known > 0).float(), 1), 1)


def paste(values: Tensor, known: Tensor, picture: Tensor, trusted: Tensor | None = None) -> Tensor:
    """Restores the known pixels, and carries the correction of the `trusted` ones into the hole, to leave no seam."""
    correction = fill(values - picture, ((known if trusted is None else trusted) == 1).float())
    return (picture + correction).clamp(0, 1).lerp(values, (1 - (1 - known) / FADE).clamp(min=0))


def partly(finished: Tensor, known: Tensor | None, picture: Tensor, share: float) -> Tensor:
    """That share of the way from a picture to its finished form, and all of it where pixels are known."""
    if share == 1:
        return finished
    mixed = picture.lerp(finished, share)
    return mixed if known is None else paste(finished, known.to(picture.device), mixed)


def blank(*shape: int) -> Tensor:
    """Zeros that take no memory or time until they are written to."""
    return torch.from_numpy(np.zeros(shape, np.float32))


def union(*masks: Tensor | None) -> Tensor | None:
    given = [mask for mask in masks if mask is not None]
    return torch.stack(torch.broadcast_tensors(*given)).amax(0) if given[1:] else next(iter(given), None)


def bounds(mask: Tensor, margin: int = 0) -> tuple[slice, slice]:
    """The rows and columns round all that is not 0 in a batch of masks."""
    planes = mask.flatten(0, -3)
    lines = (planes.amax(axis).amax(0).nonzero().flatten().tolist() or [0] for axis in (2, 1))
    down, across = (
        slice(max(0, each[0] - margin), min(side, each[-1] + margin + 1))
        for each, side in zip(lines, planes.shape[1:], strict=True)
    )
    return down, across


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

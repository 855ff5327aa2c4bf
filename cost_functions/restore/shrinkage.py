"""Removes noise of any spectrum from a picture, most where the picture is flat."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import from_opponent, to_opponent

LEVELS = 4
CAUTION = 3.0  # over 1, since noise that is left gets sharpened by the model, and detail that is lost gets redrawn


def shrink(picture: Tensor, noise: Tensor) -> Tensor:
    """Local Wiener gains on undecimated Haar bands.

    `noise` is another draw of the picture's noise.
    """
    edge, planes = 2**LEVELS, []
    padded = F.pad(to_opponent(picture), (edge,) * 4, mode="replicate")
    for plane, grain in zip(padded.split(1, 1), to_opponent(noise).split(1, 1), strict=True):  # each fits the cache
        planes.append(_shrink(plane, grain, 0)[..., edge:-edge, edge:-edge])
    return from_opponent(torch.cat(planes, 1))


def _shrink(plane: Tensor, noise: Tensor, level: int) -> Tensor:
    if level == LEVELS:
        return plane
    gap = 2**level
    (low, *bands), (low_noise, *noises) = _haar(plane, gap), _haar(noise, gap)
    for band, grain in zip(bands, noises, strict=True):
        variance, energy = grain.square().mean(), band.square()
        for spread, axis in product(range(level + 1), (-1, -2)):
            energy += energy.roll(2**spread, axis)
            energy += energy.roll(-(2**spread), axis)
        signal = energy.div_(16 ** (level + 1)).sub_(variance).clamp_(min=1e-12)
        band.mul_(signal).div_(signal.add_(CAUTION * variance))
    low = _shrink(low, low_noise, level + 1)
    return _merged(_merged(low, bands[0], gap, -2), _merged(bands[1], bands[2], gap, -2), gap, -1).div_(4)


def _haar(plane: Tensor, gap: int) -> list[Tensor]:
    """The four bands of a tight frame, the smooth one first."""
    bands = [plane / 4]
    for axis in (-1, -2):
        bands = [each for band in bands for moved in [band.roll(gap, axis)] for each in (band + moved, band - moved)]
    return bands


def _merged(sums: Tensor, differences: Tensor, gap: int, axis: int) -> Tensor:
    """The adjoint of one of its two passes."""
    return (sums - differences).roll(-gap, axis).add_(sums).add_(differences)

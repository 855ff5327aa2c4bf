"""Removes noise of any spectrum from a picture, most where the picture is flat."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .operators import from_opponent, to_opponent

LEVELS = 4
CAUTION = 2.0  # over 1, since noise that is left gets sharpened by the model, and detail that is lost gets redrawn


def shrink(picture: Tensor, noise: Tensor, scale: int) -> Tensor:
    """Local Wiener gains on undecimated Haar bands.

    `noise` is another draw of the picture's noise, and `scale` the size of its grains in pixels.
    """
    edge = 2**LEVELS
    low, low_noise = F.pad(to_opponent(picture), (edge,) * 4, mode="replicate"), to_opponent(noise)
    return from_opponent(_shrink(low, low_noise, 0, scale.bit_length() - 1)[..., edge:-edge, edge:-edge])


def _shrink(planes: Tensor, noise: Tensor, level: int, grain_level: int) -> Tensor:
    if level == LEVELS:
        return planes
    gap, total = 2**level, torch.zeros_like(planes)
    for signs in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        band, band_noise = _haar(planes, signs, gap), _haar(noise, signs, gap)
        if signs == (1, 1):
            band = _shrink(band, band_noise, level + 1, grain_level)
        else:
            variance, energy = band_noise.square().mean((2, 3), keepdim=True), band.square()
            for spread in range(max(level, grain_level) + 1):
                energy = _haar(_haar(energy, (1, 1), 2**spread), (1, 1), -(2**spread))
            signal = (energy - variance).clamp(min=0)
            band = band * (signal + 1e-12) / (signal + CAUTION * variance + 1e-12)
        total += _haar(band, signs, -gap)
    return total


def _haar(planes: Tensor, signs: tuple[int, int], gap: int) -> Tensor:
    """One band of a tight frame. The opposite gap gives its adjoint."""
    planes = planes.add(planes.roll(gap, -1), alpha=signs[0])
    return planes.add(planes.roll(gap, -2), alpha=signs[1]) / 4

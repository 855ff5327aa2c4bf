"""Keeps invented colour as varied as a photograph's. Chroma is RGB minus brightness, of one picture.

A model's early estimate is the mean of all likely colourings: one dull tint. Given the true brightness under that tint,
it takes the picture for a toned print, and goes on drawing one.
"""

import torch
from torch import Tensor

from ..resample import blur

VARIETY = 0.07  # the RMS of a photograph's chroma about its mean; portraits have a little less, and flowers more
MOST_GAIN = 2.5
CAST = 1.2  # how large the mean may be against that


def _rms(values: Tensor, weight: Tensor) -> Tensor:
    return ((weight * values**2).mean() / weight.mean().clamp(min=1e-6) + 1e-12).sqrt()


def _cast(colours: Tensor, weight: Tensor) -> Tensor:
    return (weight * colours).mean((2, 3), keepdim=True) / weight.mean().clamp(min=1e-6)


def enlivened(colours: Tensor, weight: Tensor) -> Tensor:
    """With the variety that the mean has lost. This makes new hues, so a model call must follow."""
    cast = _cast(colours, weight)
    varied = blur(colours - cast, 2)  # the VAE's speckle must not grow
    return cast + varied * (VARIETY / _rms(varied, weight)).clamp(1, MOST_GAIN)


def uncast(colours: Tensor, weight: Tensor) -> Tensor:
    """Fades a tint that lies over everything. Colours move towards grey, and never past it."""
    cast = _cast(colours, weight)
    size = cast.square().mean().sqrt() + 1e-9
    excess = (size - CAST * _rms(colours - cast, weight)).clamp(min=0)
    return colours - cast / size * (colours * cast / size).mean(1, keepdim=True).clamp(min=0).minimum(excess)


def in_gamut(grey: Tensor, colours: Tensor) -> Tensor:
    """As much of that chroma as that brightness has room for."""
    room = torch.where(colours > 0, 1 - grey, grey).clamp(min=0) / (colours.abs() + 1e-9)
    return colours * room.amin(1, keepdim=True).clamp(max=1)

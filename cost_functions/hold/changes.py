"""Finds what an edit changed. The yardstick is what merely redrawing the source changes, place by place."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import luma
from ..masks import grow
from ..resample import blur, resize

FAINT = 0.012  # a difference that is nobody's edit
OCTAVES = 3
LEAST_BAR, MOST_BAR = 1.3, 2.0  # times the yardstick: for an exact redrawing, and for a loose one
MARGIN = 1 / 80  # of the side, round each change
CELL = 8  # the side of the places in which detail is compared
CRISPER, SOFTER = 1.1, 1.4  # the changes in it that count. A model softens a little unasked
EVERYWHERE = 0.3  # of the detail: if that much got crisper, or that much softer, all of it was meant to


def changes(picture: Tensor, source: Tensor, redrawn: Tensor) -> Tensor:
    """1 where an aligned picture may have been edited, and round such places."""
    size = source.shape[-2:]
    flattest, usual = _grain(source)
    if flattest > FAINT and usual < 1.6 * flattest and _grain(picture)[1] < usual / 2:
        return torch.ones_like(source[:, :1])  # the edit may have removed it, or the VAE. There is no telling
    found = [_unlike(*(_reduced(each, 2**octave) for each in (picture, source, redrawn))) for octave in range(OCTAVES)]
    changed = torch.stack([resize(each, size) for each in found]).amax(0) > 0.4
    retouched = _retouched(picture, source, redrawn, resize(found[-1], size))
    radius = max(3, round(MARGIN * max(size)))
    grown = grow(_reduced((changed | retouched).float(), step := max(1, radius // 3)).ceil(), 4)
    return resize(2.2 * blur(grown, 1.5) - 0.1, [step * side for side in grown.shape[-2:]])[
        ..., : size[0], : size[1]
    ].clamp(0, 1)


def _reduced(planes: Tensor, factor: int) -> Tensor:
    return F.avg_pool2d(planes, factor, ceil_mode=True)


def _grain(picture: Tensor) -> Tensor:
    """The RMS of the finest pattern, a chequerboard, in the flattest places and in usual ones. Grain is even."""
    finest = F.pad(picture, (0, 1, 0, 1), mode="replicate").diff(dim=2).diff(dim=3) / 2
    power, tone = (_reduced(each.mean(1, keepdim=True), CELL) for each in (finest**2, picture))
    unclipped = power.masked_fill((tone - 0.5).abs() > 0.47, torch.nan)
    return unclipped.nanquantile(power.new_tensor([0.04, 0.35])).sqrt()


def _unlike(picture: Tensor, source: Tensor, redrawn: Tensor) -> Tensor:
    def power(difference: Tensor) -> Tensor:
        return blur(blur(difference, 0.6).square().mean(1, keepdim=True), 1.5)

    usual = blur(power(redrawn - source), 2) + FAINT**2
    surprise = (power(picture - source).minimum(power(picture - redrawn)) / usual).sqrt()
    # A loose redrawing raises the bar, but only so far: a change to most of the picture is still a change.
    return (surprise > (3.6 * surprise.flatten()[::7].quantile(0.35)).clamp(LEAST_BAR, MOST_BAR)).float()


def _retouched(picture: Tensor, source: Tensor, redrawn: Tensor, replaced: Tensor) -> Tensor:
    """Where it was sharpened, smoothed or denoised. That moves each pixel little, but all of them one way."""
    found = torch.zeros_like(_reduced(replaced, CELL), dtype=torch.bool)
    for sigma in (1, 2.5):
        now, own, before = (
            blur(_reduced((each - blur(each, sigma)) ** 2, CELL), 1.5).sqrt()
            for each in map(luma, (picture, source, redrawn))
        )
        counted = (_reduced(replaced, CELL) == 0) & (now.maximum(before) > FAINT / 3)
        for way in (now > CRISPER * before.maximum(own) + FAINT / 8, before > SOFTER * now + FAINT / 8):
            found |= way | ((way & counted).sum() > EVERYWHERE * counted.sum() + 0.02 * counted.numel())
    return resize(found.float(), picture.shape[-2:]) > 0.5

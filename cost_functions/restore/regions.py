"""The parts of a picture that a restoration applies to."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import luma
from ..masks import grow
from ..resample import blur, resize, shrink_to
from .noise import Noise
from .operators import Operator
from .spectra import transfer

BORDER = 0.03  # the range of a line of pixels that is still one colour
FEATHER = 0.05  # of a region's width
SHARP = 0.25  # the share of a place's detail that must be beyond the blur's reach. Sharp edges have about 0.6
SIDE = 49  # of the filters that find it


def _depth(where: Tensor, softness: float) -> Tensor:
    """A half on the rim of a painted region, and more inside. `softness` is a share of the region's width."""
    painted = (where > 0).float()
    sigma = max(1.5, softness * math.sqrt(painted.sum()))
    small = shrink_to(painted, max(painted.shape[-2:]) * min(1, 3 / sigma))
    return resize(blur(small, min(3, sigma)), painted.shape[-2:]) * painted


def feathered(where: Tensor) -> Tensor:
    """Fades inwards, so that all outside it stays as it is."""
    depth = _depth(where, FEATHER)
    return where.minimum((2.2 * depth / depth.max().clamp(min=1e-6) - 1.15).clamp(0, 1))


def core(where: Tensor, share: float) -> Tensor:
    """1 on about that share of a region, furthest from its rim."""
    depth = _depth(where, 0.15)
    sample = depth[depth > 0][:: 1 + depth.numel() // 10**6]
    return (depth >= sample.quantile(1 - share) - 1e-3).float() if len(sample) else torch.ones_like(where)


def within_borders(picture: Tensor) -> tuple[slice, ...]:
    """The index of what lies inside letterbox bars or a print's margin, whose edges are always sharp."""
    spans = []
    for across in (3, 2):
        varied = ((picture.amax(across) - picture.amin(across)).amax(1)[0] > BORDER).nonzero().flatten().tolist()
        length = picture.shape[5 - across]
        if len(varied) < 32:
            return (slice(None),) * 4
        first, end = varied[0], varied[-1] + 1
        spans.append(slice(first + 2 * (first > 0), end - 2 * (end < length)))
    return slice(None), slice(None), *spans


def sharp_places(operator: Operator, noise: Noise, picture: Tensor) -> Tensor | None:
    """1 where a picture has detail that its blur would have wiped out: a scratch, a caption, or what was in focus.

    Deblurring would ring there.
    """
    if operator.kernel is None:
        return None
    lost = 1 - transfer(operator.kernel, SIDE, operator.scale).abs()
    fading, gone = (Operator(1, torch.fft.fftshift(torch.fft.irfft2(lost**n, (SIDE, SIDE)))) for n in (1, 8))
    brightness, grain = (luma(each) if each.shape[1] == 3 else each for each in (picture, noise.draw(2 * SIDE)))
    cell = max(1, round(operator.resolution / operator.scale / 2))
    detail, beyond = (blur(F.avg_pool2d(each(brightness) ** 2, cell, ceil_mode=True), 1) for each in (fading, gone))
    sharp = beyond > SHARP * detail + 12 * gone(grain).square().mean() + 0.008**2
    if not sharp.any():
        return None
    cells = (1.5 * blur(grow(sharp.float(), 1), 1)).clamp(max=1)
    return resize(cells, [cell * side for side in cells.shape[-2:]])[..., : picture.shape[2], : picture.shape[3]]

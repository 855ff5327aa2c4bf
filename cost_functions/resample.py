"""Resizing and blurring of (batch, channels, height, width) tensors."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_SHRINK = 32  # at one go. CUDA refuses much more


def resize(picture: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    if tuple(size) == picture.shape[-2:]:
        return picture
    between = [
        max(wanted, math.ceil(side / MOST_SHRINK)) for wanted, side in zip(size, picture.shape[-2:], strict=True)
    ]
    return resize(F.interpolate(picture, between, mode=mode, antialias=True), size, mode)


def shrink_to(picture: Tensor, longest: float) -> Tensor:
    ratio = min(1, longest / max(picture.shape[-2:]))
    return resize(picture, [max(1, round(side * ratio)) for side in picture.shape[-2:]])


def centred(picture: Tensor, size: Sequence[int]) -> Tensor:
    """Crops or extends both sides alike, rounding as the host's VAE Encode does."""
    extra = [wanted - side for wanted, side in zip(size, picture.shape[-2:], strict=True)]
    (top, bottom), (left, right) = ((math.trunc(each / 2), each - math.trunc(each / 2)) for each in extra)
    return F.pad(picture, (left, right, top, bottom), mode="replicate")


def gaussian_kernel(sigma: float) -> Tensor:
    radius = math.ceil(4 * sigma)
    line = torch.softmax(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2, 0)
    return line[:, None] * line


def blur(picture: Tensor, sigma: float) -> Tensor:
    line = gaussian_kernel(sigma).sum(0).to(picture)
    planes = F.pad(picture, (len(line) // 2,) * 4, mode="replicate").flatten(0, 1)[:, None]
    return F.conv2d(F.conv2d(planes, line.view(1, 1, 1, -1)), line.view(1, 1, -1, 1)).view(picture.shape)

"""How noisy a picture is, judged from the picture alone. Runs once, on the CPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .operators import luma

STRIPS, STRIP = 4, 64  # a large picture is sampled where this many rows and columns of this width cross

# The luminance quantisation table of ITU-T T.81, annex K, which nearly all JPEG encoders scale.
JPEG_STEPS = torch.tensor([
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
])  # fmt: skip


def estimate_noise(picture: Tensor, known: Tensor) -> float:
    """The standard deviation of grain and JPEG error in one picture (1, channels, height, width), where it is known."""
    rows, columns = map(_sample, picture.shape[-2:])
    picture, known = (part[..., rows[:, None], columns] for part in (picture, known))
    if min(picture.shape[-2:]) < 16:
        return 0.0
    brightness = luma(picture) if picture.shape[1] == 3 else picture
    # Film grain and the noise of grey pictures are in brightness alone. Only a flat area tells them from texture.
    grain = max(_floor(picture, known, 3, 1.0) if picture.shape[1] == 3 else 0, _floor(brightness, known, 5, 0.1))
    return math.hypot(grain, _jpeg_error(brightness, known))


def _sample(side: int) -> Tensor:
    """Indices spread along one side, in strips that begin on JPEG's grid."""
    if side <= STRIPS * STRIP:
        return torch.arange(side)
    starts = (torch.arange(STRIPS) * side // STRIPS + (side // STRIPS - STRIP) // 2) // 8 * 8
    return (starts[:, None] + torch.arange(STRIP)).flatten()


def _patches(picture: Tensor, known: Tensor, side: int, stride: int) -> Tensor:
    """The wholly known patches, one per row."""
    return F.unfold(picture, side, stride=stride)[0].T[F.unfold(known, side, stride=stride)[0].amin(0) == 1]


def _floor(picture: Tensor, known: Tensor, side: int, flattest: float) -> float:
    """Noise gives the covariance of patches a level floor of eigenvalues; those of a clean picture keep falling."""

    def eigenvalues(source: Tensor, usable: Tensor) -> Tensor:
        patches = _patches(source, known, side, 1)[usable]
        patches = patches[patches.var(1).argsort()[: int(flattest * len(patches))]]
        return torch.linalg.eigvalsh(torch.cov(patches.T.double())).clamp(min=1e-12)

    patches = _patches(picture, known, side, 1)
    unclipped = ((patches > 0) & (patches < 1)).float().mean(1) > 0.6
    if flattest * unclipped.sum() < 20 * patches.shape[1]:
        return 0.0
    white = torch.randn(picture.shape, generator=torch.Generator().manual_seed(0))
    levels = eigenvalues(picture, unclipped) / eigenvalues(white, unclipped)
    lowest, middle = levels[:4].mean(), levels[6:12].mean()
    return float(lowest.sqrt() * (1.15 * lowest / middle).clamp(max=1))


def _jpeg_error(brightness: Tensor, known: Tensor) -> float:
    """Finds the quality whose steps the blocks sit on, and measures what it does to blocks off that grid."""
    index = torch.arange(8)
    basis = F.normalize(torch.cos((index + 0.5) * index[:, None] * math.pi / 8), dim=1)
    on_grid, off_grid = (
        _patches(255 * brightness[..., at:, at:] - 128, known[..., at:, at:], 8, 8) @ torch.kron(basis, basis).T
        for at in (0, 4)
    )
    best, error = 0.5, 0.0
    for quality in range(5, 96):
        percent = 5000 // quality if quality < 50 else 200 - 2 * quality
        steps = ((JPEG_STEPS.flatten() * percent + 50) // 100).clamp(1, 255)
        multiples = (on_grid / steps)[:, 1:]
        multiples = multiples[multiples.abs() > 0.5]
        fit = float(torch.cos(2 * math.pi * multiples).sum() / (len(multiples) + 20))
        if fit > best:
            best, error = fit, float((off_grid - (off_grid / steps).round() * steps).square().mean().sqrt() / 255)
    return error

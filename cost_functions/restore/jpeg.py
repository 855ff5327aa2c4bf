"""Finds the JPEG file that a picture came from, though it was cropped, turned or resized since."""

import io
import math
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from ..colour import luma

SIDE = 512  # of the part that is examined
ZOOMS = [0.7 * 1.08**step for step in range(24)]  # up to 4x; under them, shrinking has averaged the error away
CANDIDATES = 5
# A fit is 1 if every coefficient sits on its step. The best grid of a picture that never was a JPEG gets about 0.15.
CHANCE_FIT, LEAST_FIT, SURE_FIT = 0.17, 0.4, 0.6
# The start of the luminance quantisation table of ITU-T T.81, annex K, which nearly all encoders scale.
# Only such low frequencies survive resampling.
STEPS = torch.tensor([[16, 11, 10, 16], [12, 12, 14, 19], [14, 13, 16, 24], [14, 17, 22, 29]])
QUALITIES = torch.arange(5, 96)
BASIS = F.normalize(torch.cos((torch.arange(8) + 0.5) * torch.arange(8)[:, None] * math.pi / 8), dim=1)


class Grid(NamedTuple):
    """Where blocks begin along one axis, in pixels from the picture's edge."""

    period: float
    first: float

    def nudged(self, share: float, length: int) -> list[Grid]:
        """Shifted by that share of a block, or stretched by it at either end."""
        grids, stretch = [], share * self.period / length
        for sign in (1, -1):
            period = self.period * (1 + 2 * sign * stretch)
            for start, gap in ((sign * share, self.period), (-sign * share, period)):
                grids.append(Grid(gap, (self.first + start * self.period) % gap))
        return grids

    def samples(self, length: int) -> Tensor:
        """The places of the file's pixels in whole blocks, from -1 to 1."""
        count = 8 * int((length + 0.3 - self.first) / self.period)
        return 2 * (self.first + (torch.arange(count) + 0.5) * self.period / 8) / length - 1


Grids = tuple[Grid, Grid]


class Jpeg(NamedTuple):
    quality: int
    zoom: float
    """How much the picture was enlarged since."""
    error: Tensor
    """What that quality does to this picture, at the file's resolution."""


def find_jpeg(picture: Tensor) -> Jpeg | None:
    """Block edges suggest a few grids. The true one is that whose coefficients sit on the steps of some quality."""
    top, left = (max(0, side - SIDE) // 16 * 8 for side in picture.shape[-2:])
    part = picture[..., top : top + SIDE, left : left + SIDE].expand(-1, 3, -1, -1)
    if min(part.shape[-2:]) < 24:
        return None
    brightness = luma(part)

    @cache
    def tried(grids: Grids) -> tuple[float, int]:
        return _quality(_on_grid(brightness, grids, 300))

    down, across = (Grid(8, round(grid.first) % 8) for grid in _likely_grids(brightness, 1, 0)[1])
    grids = max((Grid(8, 0), Grid(8, 0)), (down, across), key=tried)
    if tried(grids)[0] < SURE_FIT:
        zooms = (zoom for zoom in ZOOMS if 32 * zoom <= min(part.shape[-2:]))
        likely = sorted((_likely_grids(brightness, zoom, 0.04) for zoom in zooms), reverse=True)[:CANDIDATES]
        grids = max([grids, *(each for _, each in likely)], key=tried)
        for step in (0.04, 0.04, 0.02, 0.02) if tried(grids)[0] > CHANCE_FIT else ():
            for axis in (0, 1):
                nudged = grids[axis].nudged(step, part.shape[2 + axis])
                grids = max(grids, *((each, grids[1]) if axis == 0 else (grids[0], each) for each in nudged), key=tried)
    fit, quality = tried(grids)
    if fit < LEAST_FIT:
        return None
    # Off its grid, the picture suffers about as its original did.
    shifted, file = _on_grid(part, grids, SIDE**2)[..., 3:, 3:], io.BytesIO()
    to_pil_image((255 * shifted[0]).round().clamp(0, 255).byte()).save(file, "JPEG", quality=quality)
    return Jpeg(quality, grids[0].period / 8, pil_to_tensor(Image.open(file))[None] / 255 - shifted)


def _on_grid(picture: Tensor, grids: Grids, blocks: int) -> Tensor:
    """The file's own pixels, in no more than about that many whole blocks."""
    down, across = (grid.samples(side) for grid, side in zip(grids, picture.shape[-2:], strict=True))
    down = down.view(-1, 8)[:: 1 + len(down) * len(across) // (64 * blocks)].flatten()
    places = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[None]
    return F.grid_sample(picture, places, "bicubic", "border", align_corners=False)


def _likely_grids(brightness: Tensor, zoom: float, spread: float) -> tuple[float, Grids]:
    """The best grid with blocks of 8 times `zoom`, give or take that share, and a score for it."""
    sides = brightness.shape[-2:]
    periods = 8 * zoom * torch.arange(-spread, spread + 1e-9, 0.25 * zoom / max(sides)).exp()
    combs = [_comb(each, zoom, periods) for each in (brightness[0, 0].T, brightness[0, 0])]
    # Rounding a size stretches the two axes a little differently.
    nearby = [F.max_pool1d(score[None], 9, 1, 4, return_indices=True) for score, _ in combs]
    score, peak = (nearby[0][0] + nearby[1][0])[0].max(0)
    best = [int(places[0, peak]) for _, places in nearby]
    down, across = (Grid(float(periods[at]), float(firsts[at])) for at, (_, firsts) in zip(best, combs, strict=True))
    return float(score), (down, across)


def _comb(rows: Tensor, zoom: float, periods: Tensor) -> tuple[Tensor, Tensor]:
    """For each period, how well blocks along the rows fit, and where the first begins.

    A file drops most high frequencies, so eight pixels have least of them when they are one block.
    """
    rows, count = rows[:: 1 + rows.numel() // 36000], round(2 * rows.shape[1] / zoom)
    halves = F.interpolate(rows[None, None], (len(rows), count), mode="bicubic")[0, 0]
    fine = (halves.unfold(1, 15, 1)[..., ::2] @ BASIS[4:].T).square().sum(2)
    calm = -(fine + (0.7 / 255) ** 2).log().mean(0)
    calm = calm - F.avg_pool1d(calm[None], 17, 1, 8, count_include_pad=False)[0]
    gap, harmonics, phases = rows.shape[1] / count, torch.arange(1, 4), torch.arange(64) / 64
    lines = torch.fft.fft(calm, 2**15)[(2**15 * gap * harmonics / periods[:, None]).round().long()]
    score, best = (lines @ torch.exp(2j * math.pi * harmonics[:, None] * phases)).real.max(1)
    return score / calm.norm().clamp(min=1e-6) / len(calm) ** 0.5, (phases[best] * periods - gap / 2) % periods


def _quality(brightness: Tensor) -> tuple[float, int]:
    """Of a picture of whole blocks: how well its coefficients sit on the steps of the best quality, and that."""
    blocks = 255 * BASIS[:4] @ brightness[0, 0].unfold(0, 8, 8).unfold(1, 8, 8).flatten(0, 1) @ BASIS[:4].T
    blocks = blocks.flatten(1)[:, 1:]
    percent = torch.where(QUALITIES < 50, 5000 // QUALITIES, 200 - 2 * QUALITIES)[:, None, None, None]
    steps = ((torch.stack([STEPS, STEPS.T]).flatten(1)[:, None, 1:] * percent + 50) // 100).clamp(1, 255)
    multiples = (blocks / steps).abs()
    telling = (multiples > 0.5) & (
        multiples < 4.5
    )  # resampling takes a few percent off, and larger ones off their steps
    fits = ((torch.cos(2 * math.pi * multiples) * telling).sum((2, 3)) / (telling.sum((2, 3)) + 30)).amax(1)
    return float(fits.max()), int(QUALITIES[fits.argmax()])

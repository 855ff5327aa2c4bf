"""The best restoration that needs no model."""

import math
from functools import cache
from itertools import pairwise, product

import torch.nn.functional as F
from torch import Tensor

from ..resample import resize
from .noise import Noise
from .operators import Operator
from .shrinkage import shrink
from .wiener import Powers, Wiener

TILE, HALO = 560, 24  # in observed pixels. Tiles stay in the processor's cache, so time grows as the area does


def first_guess(operator: Operator, noise: Noise, powers: Powers, observed: Tensor) -> Tensor:
    """A Wiener inverse of one picture, with its noise shrunk away."""
    scale, (height, width) = operator.scale, observed.shape[-2:]
    inverse = cache(lambda *size: Wiener(operator.to(observed.device), size, powers.to(observed.device)))
    grain = max(scale, int(operator.resolution / 4))  # the noise that is left is no finer than this
    side = 64 * math.ceil(grain / scale)
    grains = F.avg_pool2d(inverse(side, side)(noise.draw(side).to(observed.device)), grain)
    guess = observed.new_empty(*observed.shape[:2], scale * height, scale * width)
    for (rows, own_rows, to_rows), (columns, own_columns, to_columns) in product(
        *(_tiles(length, HALO + reach, scale) for length, reach in zip((height, width), operator.reach, strict=True))
    ):
        tile = observed[..., rows, columns]
        tile = inverse(*tile.shape[-2:])(tile)
        small = F.avg_pool2d(tile, grain, ceil_mode=True)
        change = resize(shrink(small, grains) - small, [grain * side for side in small.shape[-2:]], "bicubic")
        guess[..., to_rows, to_columns] = tile[..., own_rows, own_columns] + change[..., own_rows, own_columns]
    return guess


def _tiles(length: int, halo: int, scale: int) -> list[tuple[slice, slice, slice]]:
    """Spans of one size; and the part of each that is kept, in its own result and in the whole."""
    count = math.ceil(length / max(TILE, 6 * halo))
    size, spans = min(length, math.ceil(length / count) + min(2, count - 1) * halo), []
    for first, end in pairwise(length * place // count for place in range(count + 1)):
        start = max(0, min(first - halo, length - size))
        kept = slice(scale * (first - start), scale * (end - start))
        spans.append((slice(start, start + size), kept, slice(scale * first, scale * end)))
    return spans

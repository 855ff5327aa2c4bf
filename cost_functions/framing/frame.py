"""Turns a brief for a picture of any size into one that suits the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ...steering.tiles import Box
from ..brief import LARGE, Brief
from ..masks import bounds
from ..resample import resize
from ..restore.diagnosis import Hints
from .crops import MOST_CROPS, Crop, centred_on, places, size_of, with_context
from .stitch import Stitch, cut

MOST_SCALE = 16


def framed(brief: Brief, unit: int) -> tuple[Brief, Stitch | None]:
    """The brief to work on, and what puts its result back. The model likes sides that are multiples of `unit`."""
    operator, extent = brief.hints.operator, brief.picture.shape[-2:]
    everything = slice(0, extent[0]), slice(0, extent[1])
    place = brief.place if brief.may_crop and brief.focus != "whole" and brief.timing.frames <= brief.count else False
    if isinstance(place, Tensor) and (brief.is_large or brief.focus == "mask"):
        crops, size, scale = _crops(brief, place, unit)
    elif place is None and brief.is_large and not brief.hints.repairs:  # colours and edits need all of it in view
        crops = [Crop(item, everything, everything) for item in range(brief.count)]
        size, scale = _resized(extent, brief.area, unit), 1
    elif brief.zoom != operator.scale:  # at the next whole factor, to be shrunk afterwards
        crops = [Crop(item, everything, everything) for item in range(max(brief.count, brief.timing.frames))]
        return replace(brief, zoom=operator.scale, hints=_scaled(brief, operator.scale)), Stitch(brief, crops, None)
    else:
        return brief, None

    def part(planes: Tensor | None, is_mask: bool = True) -> Tensor | None:
        return None if planes is None else cut(planes, crops, size, is_mask)

    picture = cut(brief.picture, crops, size)
    working = replace(
        brief,
        picture=picture,
        hole=part(brief.hole),
        hints=_scaled(brief, scale),
        zoom=scale,
        where=part(brief.where),
        where_colour=part(brief.where_colour),
        painting=part(brief.painting, False),
        regions=tuple(replace(region, mask=part(region.mask)) for region in brief.regions),
        spared=part(brief.spared),
    )
    return working, Stitch(brief, crops, picture)


def _crops(brief: Brief, place: Tensor, unit: int) -> tuple[list[Crop], Sequence[int], int]:
    """With the size that each is brought to, and the factor by which a restoration then enlarges that."""
    extent, scale, repairs = place.shape[-2:], brief.hints.operator.scale, brief.hints.repairs
    side = _resized((1, 1), brief.area, unit)[0]
    least = math.ceil(side / scale) if brief.focus == "auto" else min(8, *extent)
    found: list[tuple[int, Box]] = []
    if brief.timing.frames == 1:
        each = [places(mask, least) for mask in place.split(1)]
        found = [(item, box) for item in range(brief.count) for box in each[item % len(each)]]
    sides = [max(least, math.ceil(max(with_context(box, side / scale)))) for _, box in found]
    if 1 < len(found) <= MOST_CROPS * brief.count and max(sides) <= min(extent):
        sides = [max(sides)] * len(sides) if repairs else sides  # what is measured must not be resampled
        crops = [
            Crop(item, centred_on(box, (own, own), extent), box) for (item, box), own in zip(found, sides, strict=True)
        ]
        size: Sequence[int] = (sides[0],) * 2 if repairs else (side, side)
    else:
        box = bounds(place)
        size = _grown(with_context(box, side / scale), least, extent, 1 if repairs else unit)
        crops = [Crop(item, centred_on(box, size, extent), box) for item in range(brief.count)]
        if not repairs and (brief.focus == "mask" or math.prod(size) > LARGE * brief.area):
            size = _resized(size, brief.area, unit)
    if repairs and brief.focus == "mask":
        scale = max(scale, min(MOST_SCALE, round(math.sqrt(brief.area / math.prod(size_of(crops[0].box))))))
    return crops, size, scale


def _grown(size: Sequence[float], side: int, within: Sequence[int], unit: int) -> list[int]:
    """To the area of a square of that side, and as near to its shape as the picture allows."""
    height, width = (min(most, each) for each, most in zip(size, within, strict=True))
    height = min(within[0], max(height, side**2 / min(within[1], max(width, side))))
    width = max(width, side**2 / height)
    return [min(most, unit * math.ceil(each / unit - 1e-6)) for each, most in zip((height, width), within, strict=True)]


def _resized(size: Sequence[int], area: float, unit: int) -> list[int]:
    return [unit * max(1, round(side * math.sqrt(area / math.prod(size)) / unit)) for side in size]


def _scaled(brief: Brief, scale: int) -> Hints:
    """A stated blur is in pixels of the result."""
    kernel = brief.hints.operator.kernel
    if kernel is not None and scale != brief.zoom:
        kernel = resize(
            kernel[None, None], [2 * round(side * scale / brief.zoom / 2 - 0.5) + 1 for side in kernel.shape]
        )[0, 0]
        kernel = kernel / kernel.sum()
    return replace(brief.hints, operator=replace(brief.hints.operator, scale=scale, kernel=kernel))

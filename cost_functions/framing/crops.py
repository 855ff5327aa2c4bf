"""Chooses the boxes round a mask's places."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ...steering.tiles import Box
from ..masks import bounds

CONTEXT, LEAST_CONTEXT = 0.3, 0.1  # of a place's size, on each side
COARSE = 384  # places are told apart at this size
MOST_SPECKS, MOST_CROPS = 100, 32  # with more places or crops than that, one crop takes them all


class Crop(NamedTuple):
    item: int
    box: Box
    place: Box
    """The part of the picture that it gives back."""


def places(mask: Tensor, reach: float) -> list[Box]:
    """Round the parts of one mask. Those that overlap, or fit a square of `reach` with their context, share a box."""
    step = math.ceil(max(mask.shape[-2:]) / COARSE)
    outer = bounds(mask)
    labels, count = ndimage.label(F.max_pool2d(mask[(..., *outer)], step, ceil_mode=True)[0, 0] > 0, torch.ones(3, 3))
    if count > MOST_SPECKS:
        return [outer]
    found = [
        _box(
            *(
                (at.start + step * own.start, min(at.stop, at.start + step * own.stop))
                for own, at in zip(each, outer, strict=True)
            )
        )
        for each in ndimage.find_objects(labels)
    ]
    while pair := next((pair for pair in combinations(found, 2) if _belong_together(*pair, reach)), None):
        found = [*(each for each in found if each not in pair), round_all(pair)]
    return sorted(found, key=lambda box: (box[1].start, box[0].start))


def round_all(boxes: Sequence[Box]) -> Box:
    return _box(*((min(at.start for at in spans), max(at.stop for at in spans)) for spans in zip(*boxes, strict=True)))


def size_of(box: Box) -> tuple[int, int]:
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def with_context(place: Box, side: float = math.inf) -> tuple[float, float]:
    """It makes do with less to fit a square of that side."""
    height, width = size_of(place)
    size, room = 2 * math.sqrt(height * width), side - max(height, width)
    margin = room if LEAST_CONTEXT * size <= room < CONTEXT * size else CONTEXT * size
    return height + margin, width + margin


def centred_on(place: Box, size: Sequence[int], within: Sequence[int]) -> Box:
    starts = (
        min(max(0, (at.start + at.stop - side) // 2), most - side)
        for at, side, most in zip(place, size, within, strict=True)
    )
    return _box(*((start, start + side) for start, side in zip(starts, size, strict=True)))


def _belong_together(a: Box, b: Box, reach: float) -> bool:
    overlap = all(one.start < other.stop and other.start < one.stop for one, other in zip(a, b, strict=True))
    return overlap or max(with_context(round_all([a, b]))) <= reach


def _box(*spans: tuple[int, int]) -> Box:
    return slice(*spans[0]), slice(*spans[1])

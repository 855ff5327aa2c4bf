"""Cuts crops out of a picture, and puts their results back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...steering.goal import selected
from ...steering.tiles import Box
from ..brief import Brief
from ..masks import blank, bounds, paste, union
from ..resample import resize
from ..restore.texture import DEPTH, mirrored
from ..strays import without_strays
from .crops import Crop, size_of


def cut(planes: Tensor, crops: Sequence[Crop], size: Sequence[int], is_mask: bool = False) -> Tensor:
    """An item for each crop. A mask grows to all that resampling mixes with what it covers."""

    def one(part: Tensor) -> Tensor:
        if part.shape[-2:] == tuple(size):
            return part
        resized = resize(part, size, "bilinear" if is_mask else "bicubic").clamp(0, 1)
        return resized.maximum(resize((part == 1).float(), size) > 0.05) if is_mask else resized

    return torch.cat([one(planes[(crop.item % len(planes), None, ..., *crop.box)]) for crop in crops])


def shown(planes: Tensor, views: Sequence[Sequence[float]], items: Sequence[int]) -> Tensor:
    """What each view shows of planes that cover the picture at any size. All get the first one's size."""
    parts = []
    for (top, bottom, left, right), item in zip(views, items, strict=True):
        spans = zip((top, left), (bottom, right), planes.shape[-2:], strict=True)
        box = (slice(int(start * side + 1e-3), math.ceil(end * side - 1e-3)) for start, end, side in spans)
        parts.append(planes[(item % len(planes), None, ..., *box)])
    return torch.cat([resize(part, parts[0].shape[-2:]) for part in parts])


@dataclass(frozen=True)
class Stitch:
    brief: Brief
    """The user's own."""
    crops: Sequence[Crop]
    sources: Tensor | None
    """The crops as the goal was given them. None if the whole picture only has to be shrunk."""
    items: Sequence[int] = ()
    """The pictures to give back, if not all."""

    @property
    def views(self) -> list[tuple[float, ...]]:
        """Each crop's top, bottom, left and right, as shares of the picture."""
        extent = self.brief.picture.shape[-2:]
        return [
            tuple(end / side for at, side in zip(crop.box, extent, strict=True) for end in (at.start, at.stop))
            for crop in self.crops
        ]

    def select(self, items: Sequence[int]) -> Stitch:
        crops = [self.crops[item] for item in items]
        return replace(
            self, crops=crops, sources=selected(self.sources, items), items=sorted({crop.item for crop in crops})
        )

    def __call__(self, finished: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """The whole pictures and what was free in them, from those of the crops."""
        brief = self.brief
        if self.sources is None:
            return resize(finished, brief.size, "bicubic").clamp_(0, 1), resize(free, brief.size)
        items = list(self.items or range(brief.count))
        rounds = len(finished) // len(self.crops)  # one crop may be drawn many times
        whole = finished.new_empty(rounds * len(items), *brief.size, 3).movedim(-1, 1)
        for target, item in zip(whole.split(1), rounds * items, strict=True):
            target.copy_(resize(brief.picture[item % len(brief.picture), None], brief.size, "bicubic"))
        changed = blank(len(whole), 1, *brief.size)
        for place, pair in enumerate(zip(finished.split(1), free.split(1), strict=True)):
            turn, which = divmod(place, len(self.crops))
            at = turn * len(items) + items.index(self.crops[which].item)
            self._put(whole[at, None], changed[at, None], which, *pair)
        return whole if brief.zoom == 1 else whole.clamp_(0, 1), changed

    def _put(self, whole: Tensor, changed: Tensor, which: int, finished: Tensor, free: Tensor) -> None:
        assert self.sources is not None
        brief, crop = self.brief, self.crops[which]
        box, place = self._in_result(crop.box), self._in_result(crop.place)
        base, size = whole[(..., *box)], size_of(box)

        def part(masks: Sequence[Tensor | None]) -> Tensor:
            found = union(*(cut(each, [crop], size, True) for each in masks if each is not None))
            return torch.zeros_like(base[:, :1]) if found is None else found

        hole, result = part(brief.redrawn), base
        if any(region.mask is None for region in brief.regions) and brief.hints.is_empty:
            hole = hole.maximum(resize(free, size))
        region = hole
        if not brief.hints.is_empty:  # only its change is resampled, so all else keeps its sharpness
            region = torch.ones_like(hole) if brief.place is None else part([brief.where, brief.where_colour])
            change = finished - resize(self.sources[which, None], finished.shape[-2:], "bicubic").clamp(0, 1)
            result = (base + (region > 0) * resize(change, size, "bicubic")).clamp(0, 1)
        if hole.any():
            result = _with_hole(result, hole, finished)
        down, across = (
            slice(at.start - outer.start, at.stop - outer.start) for at, outer in zip(place, box, strict=True)
        )
        inside = ..., down, across
        base[inside], changed[(..., *place)] = result[inside], hole.maximum(region)[inside]

    def _in_result(self, box: Box) -> Box:
        sides = zip(box, self.brief.picture.shape[-2:], self.brief.size, strict=True)
        down, across = (slice(at.start * new // old, -(-at.stop * new // old)) for at, old, new in sides)
        return down, across


def _with_hole(picture: Tensor, hole: Tensor, finished: Tensor) -> Tensor:
    size = picture.shape[-2:]
    if finished.shape[-2:] == size:
        return finished.where(hole > 0, picture)
    box, result = (..., *bounds(hole, 2 * DEPTH)), picture.clone()
    drawn = resize(finished, size, "bicubic")[box]
    if finished.shape[-1] < size[1]:  # it was drawn without the finest detail, which its surroundings lend it
        fine = (picture - resize(resize(picture, finished.shape[-2:], "bicubic"), size, "bicubic"))[box]
        drawn = drawn + _as_grain(fine, hole[box])
    result[box] = paste(picture[box], 1 - hole[box], drawn, without_strays(picture[box], 1 - hole[box]))
    return result


def _as_grain(fine: Tensor, hole: Tensor) -> Tensor:
    """That detail outside the hole, and inside it the same without its edges, which would be seen twice."""
    usual = fine.abs().masked_fill(hole > 0, torch.nan)[..., ::7, ::7].nanmedian().nan_to_num()
    return fine.lerp(mirrored(fine.clamp(-3 * usual, 3 * usual), (hole > 0).float()), (hole > 0).float())

"""Cuts a large picture into overlapping tiles, and blends what is made of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

OVERLAP = 1 / 6  # of a tile's side

Box = tuple[slice, slice]


class Tiles(NamedTuple):
    """In pixels. With a `cell`, the methods are for a latent or a smaller picture."""

    rows: Sequence[slice]
    columns: Sequence[slice]

    @classmethod
    def of(cls, size: Sequence[int], area: float, unit: int) -> Tiles:
        """Each has about that area, and begins on a multiple of `unit`."""
        side = max(math.sqrt(area), area / min(size))
        return cls(*(_spans(length, max(3, round(side / unit)), unit) for length in size))

    def boxes(self, cell: int = 1) -> list[Box]:
        return list(product(_in_cells(self.rows, cell), _in_cells(self.columns, cell)))

    def weights(self, cell: int = 1) -> Iterator[Tensor]:
        """Each tile's share of its pixels."""
        rows, columns = (_fades(_in_cells(spans, cell)) for spans in self)
        return (down[:, None] * across for down, across in product(rows, columns))

    def blended(self, parts: Iterable[Tensor], cell: int = 1) -> Tensor:
        """The parts come one at a time, in the order of `boxes`."""
        boxes, whole = self.boxes(cell), None
        for part, box, weight in zip(parts, boxes, self.weights(cell), strict=True):
            whole = part.new_zeros(*part.shape[:-2], *(span.stop for span in boxes[-1])) if whole is None else whole
            whole[(..., *box)] += part * weight.to(part.device)
        assert whole is not None
        return whole


def _spans(length: int, side: int, unit: int) -> list[slice]:
    spare = math.ceil(length / unit) - side
    gaps = max(0, math.ceil(spare / (side - math.ceil(OVERLAP * side))))
    starts = [place * spare // gaps for place in range(gaps + 1)] if gaps else [0]
    return [slice(unit * start, min(length, unit * (start + side))) for start in starts]


def _in_cells(spans: Sequence[slice], cell: int) -> list[slice]:
    return [slice(span.start // cell, math.ceil(span.stop / cell)) for span in spans]


def _fades(spans: Sequence[slice]) -> list[Tensor]:
    """They add up to 1. A tile is worst at its edge, so the blend is steep."""
    depths = [torch.arange(0.5, span.stop - span.start) for span in spans]
    weights, total = [depth.minimum(depth.flip(0)) ** 3 for depth in depths], torch.zeros(spans[-1].stop)
    for span, weight in zip(spans, weights, strict=True):
        total[span] += weight
    return [weight / total[span] for span, weight in zip(spans, weights, strict=True)]

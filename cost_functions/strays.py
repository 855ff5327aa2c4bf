"""Finds what a careless mask left on its rim: an object's outline, or a scan's white edge."""

import torch
from torch import Tensor

from .masks import bounds, fill, grow, solid
from .resample import blur

SLIP = 1 / 400  # of the picture's side: how far a hand misses an outline
PLAIN = 0.12  # a difference in colour that anyone sees


def without_strays(pictures: Tensor, known: Tensor) -> Tensor:
    """`known`, less the pixels on its rim that are further from what lies behind them than the next ring is."""
    pictures, known = torch.broadcast_tensors(pictures, known)
    return torch.cat([*map(_of_one, pictures.split(1), known[:, :1].split(1), strict=True)])


def _of_one(picture: Tensor, known: Tensor) -> Tensor:
    hole, reach = solid(known), max(2, round(max(known.shape[-2:]) * SLIP))
    box = ..., *bounds(hole, 4 * reach + 8)
    part, seen, near, far = picture[box], (known[box] > 0).float(), grow(hole[box], reach), grow(hole[box], 2 * reach)
    if not (hole.any() and (seen > far).any()):
        return known
    inner, outer = ((part - fill(part, seen * (1 - ring))).abs().amax(1, keepdim=True) for ring in (near, far))
    usual = blur(fill(outer**2, seen * (far - near)), 2 * reach).sqrt()
    ring, result = near * seen, known.clone()
    strays = ring * (inner > PLAIN + 2 * usual)
    # An outline goes on where it crosses an edge, and cannot be seen there.
    result[box] *= 1 - strays.maximum(ring * (blur(strays, 3 * reach) > 0.1 * blur(ring, 3 * reach)))
    return result

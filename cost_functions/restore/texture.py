"""A stand-in for what a hole held, and the pixels round it that belong to that.

A production VAE normalises over the whole picture, so a smooth hole moves every cell, and the model draws softly.
"""

import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from ..masks import bounds, fill, grow
from ..resample import blur

DEPTH = 24  # pixels of the surroundings that are mirrored to and fro
FINE = 2.5  # the sigma that parts texture from shapes, which must not be copied
SLIP = 1 / 400  # of the picture's side: how far a hand misses an outline
PLAIN = 0.08  # a difference in colour that anyone sees


def solid(known: Tensor) -> Tensor:
    """1 in holes, but not in specks and hairlines, which their neighbours fill well."""
    return grow(1 - grow((known > 0).float(), 1), 1)


def without_strays(picture: Tensor, known: Tensor) -> Tensor:
    """One picture's `known`, less what a careless mask left on its rim: an object's outline, or a scan's edge.

    A stray is further from what lies behind it than the next ring of pixels is.
    """
    hole, reach = solid(known), max(2, round(max(known.shape[-2:]) * SLIP))
    box = ..., *bounds(hole, 4 * reach + 8)
    part, seen, near, far = picture[box], (known[box] > 0).float(), grow(hole[box], reach), grow(hole[box], 2 * reach)
    if not (hole.any() and (seen > far).any()):
        return known
    inner, outer = ((part - fill(part, seen * (1 - ring))).abs().amax(1, keepdim=True) for ring in (near, far))
    usual = blur(fill(outer**2, seen * (far - near)), 2 * reach).sqrt()
    result = known.clone()
    result[box] *= 1 - near * (inner > PLAIN + 2 * usual)
    return result


def textured(filled: Tensor, known: Tensor) -> Tensor:
    """One smoothly filled picture, with the texture round each hole mirrored into it."""
    hole = solid(known)
    if not hole.any() or hole.all():
        return filled
    box = ..., *bounds(hole, DEPTH)
    hole, result = hole[box], filled.clone()
    detail, inside = (filled[box] - blur(filled[box], FINE)) * (1 - hole), hole[0, 0] > 0
    rim = torch.from_numpy(distance_transform_edt(inside, return_distances=False, return_indices=True))[:, inside]
    inward = (inside.nonzero().T - rim).float()
    depth = torch.hypot(*inward)
    source = (rim - inward / depth * (DEPTH - (depth % (2 * DEPTH) - DEPTH).abs())).round().long()
    rows, columns = (each.clamp(0, side - 1) for each, side in zip(source, inside.shape, strict=True))
    result[box][..., inside] = (filled[box][..., inside] + detail[..., rows, columns]).clamp(0, 1)
    return result

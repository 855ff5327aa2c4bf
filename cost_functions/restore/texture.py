"""A stand-in for what a hole held.

A production VAE normalises over the whole picture, so a smooth hole moves every cell, and the model draws softly.
"""

import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from ..masks import bounds, solid
from ..resample import blur

DEPTH = 24  # pixels of the surroundings that are mirrored to and fro
FINE = 2.5  # the sigma that parts texture from shapes, which must not be copied


def textured(filled: Tensor, known: Tensor) -> Tensor:
    """One smoothly filled picture, with the texture round each hole mirrored into it."""
    hole = solid(known)
    if not hole.any() or hole.all():
        return filled
    box, result = (..., *bounds(hole, DEPTH)), filled.clone()
    drawn = (filled[box] + mirrored(filled[box] - blur(filled[box], FINE), hole[box])).clamp(0, 1)
    result[box] = drawn.where(hole[box] > 0, filled[box])
    return result


def mirrored(detail: Tensor, hole: Tensor) -> Tensor:
    """The detail round a hole, reflected to and fro across it. It is 0 outside."""
    detail, inside, result = detail * (1 - hole), hole[0, 0] > 0, torch.zeros_like(detail)
    if inside.all():
        return result
    rim = torch.from_numpy(distance_transform_edt(inside, return_distances=False, return_indices=True))[:, inside]
    inward = (inside.nonzero().T - rim).float()
    depth = torch.hypot(*inward)
    source = (rim - inward / depth * (DEPTH - (depth % (2 * DEPTH) - DEPTH).abs())).round().long()
    rows, columns = (each.clamp(0, side - 1) for each, side in zip(source, inside.shape, strict=True))
    result[..., inside] = detail[..., rows, columns]
    return result

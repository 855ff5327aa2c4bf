"""Measures how a picture has shifted, zoomed and changed colour against its source, past any local changes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import luma
from ..resample import blur, resize, shrink_to
from .tint import UNTINTED, detailed, match_colours, recoloured, tint

SIDES = (24, 48, 96, 192, 384)  # coarse to fine
ROUNDS = 6
LEAST_MATCH = 0.1  # the share of the source's edges that must be found again, or the two do not show one scene
UNMOVED = torch.eye(2, 3)


class Drift(NamedTuple):
    """What undoes the drift of one picture."""

    warp: Tensor
    """2 x 3: from a place in the source to the same place in the picture, both in [-1, 1]."""
    colour: Tensor | None
    """As `tint` gives it."""


def warped(picture: Tensor, warp: Tensor) -> tuple[Tensor, Tensor]:
    """The picture in the source's frame, and 1 where it covers that frame."""
    grid = F.affine_grid(warp[None], list(picture.shape), align_corners=False)
    covered = (grid.abs().amax(-1) < 1)[:, None].float()
    edge = 1 - 1 / grid.new_tensor(picture.shape[:1:-1])
    # On the CPU, since Apple's GPUs cannot sample bicubically.
    moved = F.grid_sample(picture.cpu(), grid.clamp(-edge, edge), "bicubic", "reflection", align_corners=False)
    return moved.to(picture.device), covered.to(picture.device)


def measure(picture: Tensor, source: Tensor, evidence: Tensor) -> Drift | None:
    """Gauss-Newton on one pair, with outliers weighted down. Only pixels where `evidence` is 1 count.

    None if too little of the source is left to go by.
    """
    picture, source, evidence = (shrink_to(part, SIDES[-1]).cpu() for part in (picture, source, evidence))
    warp, colour = UNMOVED, UNTINTED
    for side in SIDES:
        wanted = blur(shrink_to(source, side), 0.7)
        found = blur(resize(picture, wanted.shape[-2:]), 0.7)
        usable, telling = resize(evidence, wanted.shape[-2:]), detailed(wanted)
        for _ in range(ROUNDS):
            moved, covered = warped(found, warp)
            error = blur((wanted - recoloured(moved, colour)).square().mean(1, keepdim=True), 1)
            usual = error.masked_fill(usable * covered * telling < 0.5, torch.nan).nanquantile(0.35).nan_to_num(1)
            inliers = usable * covered * (0.02 + telling) / (1 + (error / (6 * usual + 1e-4)) ** 2) ** 2
            # Channel by channel: a full matrix could explain a new colour away, and count it as an inlier.
            colour = match_colours(moved, wanted, inliers, torch.eye(3))
            warp = warp + warp[:, :2] @ _correction(recoloured(moved, colour), wanted, inliers)
    sides = max(moved.shape[-2:]), 128  # a VAE garbles fine texture
    matches = (_matched(*(shrink_to(each, side) for each in (moved, wanted, usable * covered))) for side in sides)
    if (warp - UNMOVED).abs().max() > 0.5 or max(matches) < LEAST_MATCH:
        return None
    return Drift(warp, tint(moved, wanted, usable * covered))


def inverse(affine: Tensor) -> Tensor:
    """Of a warp or a colour map."""
    return torch.linalg.inv(torch.cat([affine, torch.eye(len(affine) + 1)[-1:]]))[:-1]


def _slopes(picture: Tensor) -> Tensor:
    """Across and down, per unit of [-1, 1]."""
    padded, (height, width) = F.pad(picture[0], (1, 1, 1, 1), mode="replicate"), picture.shape[-2:]
    across, down = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    return torch.stack([across * width / 4, down * height / 4])


def _correction(moved: Tensor, wanted: Tensor, weight: Tensor) -> Tensor:
    places = F.pad(F.affine_grid(UNMOVED[None], list(moved.shape), align_corners=False)[0], (0, 1), value=1)
    jacobian = torch.einsum("achw,hwb->abchw", _slopes((moved + wanted) / 2), places).flatten(0, 1)
    weighted, jacobian = (jacobian * weight[0]).flatten(1), jacobian.flatten(1)
    normal = weighted @ jacobian.T
    damping = (1e-3 * normal.trace() + 1e-2 * weight.numel()) / 6  # a flat picture says nothing about position
    return torch.linalg.solve(normal + damping * torch.eye(6), weighted @ (wanted - moved).flatten()).view(2, 3)


def _matched(first: Tensor, second: Tensor, usable: Tensor) -> Tensor:
    """The share of the second picture's edges that the first has in the same place."""
    first, second = (_slopes(luma(each)) * 2 / max(each.shape[-2:]) for each in (first, second))
    both, own, other = (
        blur((a * b).sum(0, keepdim=True), 2.5) for a, b in ((first, second), (second,) * 2, (first,) * 2)
    )
    counted = usable * own / (own + 0.01**2)
    return (counted * (both > 0.85 * (own * other).sqrt())).sum() / (counted.sum() + 1e-3 * counted.numel())

"""Measures how a picture has shifted, zoomed and changed colour against its source, past any local changes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..resample import blur, resize, shrink_to

SIDES = (24, 48, 96, 192, 384)  # coarse to fine
ROUNDS = 6
LEAST_MATCH = 0.25  # the correlation of edges below which two pictures do not show one scene
MOST_TINT, MOST_GAIN = 0.12, 0.6  # a larger change of colour, such as day to night, is meant
UNMOVED, UNTINTED = torch.eye(2, 3), torch.eye(3, 4)


class Drift(NamedTuple):
    """What undoes the drift of one picture."""

    warp: Tensor
    """2 x 3: from a place in the source to the same place in the picture, both in [-1, 1]."""
    colour: Tensor
    """3 x 4: from the picture's RGB and 1 to the source's RGB."""


def warped(picture: Tensor, warp: Tensor) -> tuple[Tensor, Tensor]:
    """The picture in the source's frame, and 1 where it covers that frame."""
    grid = F.affine_grid(warp[None].to(picture.device), list(picture.shape), align_corners=False)
    covered = (grid.abs().amax(-1) < 1)[:, None].float()
    edge = 1 - 1 / grid.new_tensor(picture.shape[:1:-1])
    return F.grid_sample(picture, grid.clamp(-edge, edge), "bicubic", "reflection", align_corners=False), covered


def recoloured(picture: Tensor, colour: Tensor) -> Tensor:
    colour = colour.to(picture.device)
    return torch.einsum("ij,bjhw->bihw", colour[:, :3], picture) + colour[:, 3, None, None]


def measure(picture: Tensor, source: Tensor, evidence: Tensor) -> Drift:
    """Gauss-Newton on one pair, with outliers weighted down. Only pixels where `evidence` is 1 count."""
    picture, source, evidence = (shrink_to(part, SIDES[-1]).cpu() for part in (picture, source, evidence))
    warp, colour = UNMOVED, UNTINTED
    for side in SIDES:
        wanted = blur(shrink_to(source, side), 0.7)
        found = blur(resize(picture, wanted.shape[-2:]), 0.7)
        usable = resize(evidence, wanted.shape[-2:])
        for _ in range(ROUNDS):
            moved, covered = warped(found, warp)
            error = blur((wanted - recoloured(moved, colour)).square().mean(1, keepdim=True), 1)
            usual = error.masked_fill(usable * covered < 0.5, torch.nan).nanquantile(0.35).nan_to_num(1)
            inliers = usable * covered / (1 + (error / (6 * usual + 1e-4)) ** 2) ** 2
            # Channel by channel: a full matrix could explain a new colour away, and count it as an inlier.
            colour = match_colours(moved, wanted, inliers, torch.eye(3))
            warp = warp + warp[:, :2] @ _correction(recoloured(moved, colour), wanted, inliers)
    if not _edge_match(moved, wanted, inliers) > LEAST_MATCH or (warp - UNMOVED).abs().max() > 0.5:
        return Drift(UNMOVED, UNTINTED)
    colour = match_colours(moved, wanted, inliers, torch.ones(3, 3))
    tint = (inliers * (recoloured(moved, colour) - moved).abs()).mean() / inliers.mean()
    is_drift = tint < MOST_TINT and torch.linalg.matrix_norm((colour - UNTINTED)[:, :3], 2) < MOST_GAIN
    return Drift(warp, colour if is_drift else UNTINTED)


def match_colours(picture: Tensor, source: Tensor, weight: Tensor, mixing: Tensor) -> Tensor:
    """The least change that matches means and covariances. A regression would take out contrast that it cannot
    explain. Channels mix only where `mixing` is 1."""

    def moments(values: Tensor) -> tuple[Tensor, Tensor]:
        mean = values[0].flatten(1) @ share
        centred = values[0].flatten(1) - mean[:, None]
        return mean, mixing * ((centred * share) @ centred.T) + 1e-3 * torch.eye(3)  # spares colours that are absent

    def power(matrix: Tensor, exponent: float) -> Tensor:
        sizes, axes = torch.linalg.eigh(matrix)
        return (axes * sizes**exponent) @ axes.T

    share = weight.flatten() / weight.sum().clamp(min=1e-6)
    (mean, spread), (wanted_mean, wanted) = moments(picture), moments(source)
    root, inverse = power(spread, 0.5), power(spread, -0.5)
    matrix = inverse @ power(root @ wanted @ root, 0.5) @ inverse
    return torch.cat([matrix, (wanted_mean - matrix @ mean)[:, None]], 1)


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


def _edge_match(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    first, second = ((_slopes(each) * weight[0].sqrt()).flatten() for each in (first, second))
    return F.cosine_similarity(first, second, dim=0)

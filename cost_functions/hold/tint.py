"""Tells the slight change of colour that a model gives a whole picture from one that an edit meant."""

import torch
from torch import Tensor

from ..colour import own_colour
from ..resample import blur, shrink_to

UNTINTED = torch.eye(3, 4)
SIDE = 96
REACHES = (0.16, 0.13, 0.1, 0.08, 0.06, 0.05, 0.04, 0.04)  # how far off a pixel may be and still count, round by round
MOST_TINT, MOST_GAIN = 0.12, 0.3  # a larger change, such as day to night, is meant
LEAST_SHARE = 0.15  # of the picture, which a tint must explain
GREY, RECOLOURED = 0.006, 1.6  # a picture with less colour has none; with that many times more it has some
PLAIN = 0.01  # the weight of a place with no detail


def tint(picture: Tensor, source: Tensor, usable: Tensor) -> Tensor | None:
    """3 x 4: from an aligned picture's RGB and 1 to the source's RGB. None if its colours are new on purpose.

    The fit starts from no tint and narrows, so it ends on the pixels that changed least, and not on the most.
    """
    picture, source, usable = (shrink_to(each, SIDE) for each in (picture, source, usable))
    fine, own = (each - blur(each, 2) for each in (picture, source))
    is_intact = _power(fine - own) < 0.2 * _power(own)  # not so on the outline of a place with a new colour
    counted, colour = usable * (PLAIN + detailed(source) * is_intact), UNTINTED
    colourful = [_colourful(each, usable * (PLAIN + detailed(source))) for each in (picture, source)]
    if max(colourful) > RECOLOURED * (min(colourful) + GREY / 2) and min(colourful) < GREY:
        return None
    for reach in REACHES:
        inliers = counted * (1 - _power(source - recoloured(picture, colour)) / reach**2).clamp(min=0) ** 2
        colour = match_colours(picture, source, inliers, torch.eye(3))
    if inliers.sum() < LEAST_SHARE * counted.sum():
        return None
    inliers = inliers + usable * (1 - _power(source - recoloured(picture, colour)) / 0.03**2).clamp(min=0)
    colour = match_colours(picture, source, inliers, torch.ones(3, 3))
    size = (recoloured(picture, colour) - picture).abs().mean()
    is_slight = size < MOST_TINT and torch.linalg.matrix_norm((colour - UNTINTED)[:, :3], 2) < MOST_GAIN
    return colour if is_slight else None


def detailed(picture: Tensor) -> Tensor:
    """0 on a plain backdrop, which must not outvote the subject, and up to 1 elsewhere."""
    power = _power(picture - blur(picture, 2))
    return power / (power + 0.012**2)


def _power(planes: Tensor) -> Tensor:
    return blur(planes.square().mean(1, keepdim=True), 1)


def _colourful(picture: Tensor, weight: Tensor) -> Tensor:
    """In a typical place that counts."""
    counts = weight.flatten() >= weight.max() / 2
    return own_colour(picture, weight)[counts].median()


def recoloured(picture: Tensor, colour: Tensor) -> Tensor:
    colour = colour.to(picture.device)
    return torch.einsum("ij,bjhw->bihw", colour[:, :3], picture) + colour[:, 3, None, None]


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

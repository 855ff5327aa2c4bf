"""Spreads painted dabs of colour to the edges of the objects that they are on."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from ..colour import chroma, luma
from ..masks import grow
from ..resample import blur, resize, shrink_to
from .colourising import in_gamut

SIDE = 192  # objects are found at this size
PAINTED, NEUTRAL = 0.07, 0.2  # the change that makes a dab: of colour, or of brightness for a white, grey or black one
EDGE = 0.023  # the step in brightness that halves the flow of colour
FADING = 3e-4  # the share of its colour that a pixel loses
GROWTH = 0.05  # how much less of its rim must leak, for an object e times as large to be taken
MOST_DABS = 64


class Dabs(NamedTuple):
    objects: Tensor
    """1 on the objects that were painted."""
    colours: Tensor
    """Their chroma."""


def spread_dabs(painting: Tensor, picture: Tensor) -> Dabs | None:
    """Both are one picture of one size, and the painting is on the picture or on its grey version.

    Colour diffuses from each dab, hardly across edges, and fades as it goes. The dab's object is the contour of that
    field which lies most on edges, so a small gap in an outline does not let it out.
    """
    grey = luma(picture)
    tinted = torch.minimum(*(chroma(each).norm(dim=1, keepdim=True) for each in (painting, painting - picture)))
    neutral = 1 - grow(((luma(painting) - grey).abs() < NEUTRAL).float(), 1)  # a resized copy differs along edges
    paint = torch.where(tinted > PAINTED, tinted**2, PAINTED**2 * neutral)
    if not paint.any():
        return None
    weight, tone = shrink_to(paint, SIDE), shrink_to(grey, SIDE)
    labels, _ = ndimage.label(weight[0, 0] > weight[0, 0].max() * 1e-3, np.ones((3, 3)))
    labels = np.where(labels > 0, labels % MOST_DABS + 1, 0).flatten()
    flow = _flow(blur(tone, 0.5)[0, 0].double().numpy())
    solve = splu(sparse.csc_array(sparse.diags(flow.sum(0) + FADING) - flow), "MMD_AT_PLUS_A").solve
    sources = torch.cat([weight, shrink_to(paint * chroma(painting), SIDE), weight * tone], 1)[0].flatten(1).double()
    total, claims = torch.zeros(5, labels.size), torch.zeros(labels.size)
    for label in np.unique(labels[labels > 0]):
        fields = torch.from_numpy(solve((sources.numpy() * (labels == label)).T)).T.float().clone()
        inside = torch.from_numpy(_object(fields[0].numpy(), labels == label, flow))
        total += fields / sources[0, labels == label].sum() * (inside + 1e-4)
        claims += inside
    colours, lit = (total[1:] / (total[:1] + 1e-30)).view(1, 4, *tone.shape[-2:]).split(3, 1)
    objects = _sharpened(claims.clamp(max=1).view_as(tone), tone, grey)
    shade = (grey / resize(lit, grey.shape[-2:]).clamp(min=0.05)).clamp(max=1)  # colour fades with the light
    return Dabs(objects, in_gamut(grey, shade * resize(colours, grey.shape[-2:])))


def _flow(tone: NDArray[Any]) -> Any:
    """How freely colour passes between each pixel and its four neighbours."""
    places = np.arange(tone.size).reshape(tone.shape)
    first, second = (np.concatenate([places[:, at].flatten(), places[at].flatten()]) for at in np.s_[:-1, 1:])
    ease = 1 / (1 + ((tone.flat[first] - tone.flat[second]) / EDGE) ** 4)
    one_way = sparse.coo_array((ease, (first, second)), (tone.size, tone.size))
    return (one_way + one_way.T).tocsr()


def _object(field: NDArray[Any], dab: NDArray[Any], flow: Any) -> NDArray[Any]:
    """Of the sets where the field is highest, the one whose rim leaks least. Larger ones must leak less."""
    rank, links = np.argsort(np.argsort(-np.where(dab, np.inf, field), kind="stable")), flow.tocoo()
    outwards, sizes = np.sign(rank[links.col] - rank[links.row]), np.arange(1, field.size + 1)
    leak, rim = (np.bincount(rank[links.row], outwards * each, field.size).cumsum() for each in (links.data, 1))
    cost = (leak + 8) / (rim + 8) + GROWTH * np.log(sizes)
    return rank <= np.argmin(np.where(sizes >= dab.sum(), cost, np.inf))


def _sharpened(objects: Tensor, tone: Tensor, grey: Tensor) -> Tensor:
    """At the picture's size, with their rims on its edges: a guided filter."""

    def mean(plane: Tensor) -> Tensor:
        return F.avg_pool2d(plane, 3, 1, 1, count_include_pad=False)

    slope = (mean(tone * objects) - mean(tone) * mean(objects)) / (mean(tone**2) - mean(tone) ** 2 + 1e-4)
    slope, offset = (resize(mean(each), grey.shape[-2:]) for each in (slope, mean(objects) - slope * mean(tone)))
    return (2 * (slope * grey + offset) - 0.5).clamp(0, 1)

"""A loss that asks that the picture shows a given object or animal."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...networks.dino import PATCH, Dino
from ...steering.goal import Loss, Sample, Score
from ..masks import split
from ..resample import resize
from .views import View

SHAKE = 0.05
COLOURS = 10  # the weight of the parts' colours, to which DINOv2 is nearly blind
THUMBNAIL = 32  # the pixel term compares at this size, which forgives small shifts


def _tokens(network: Dino, view: View, picture: Tensor) -> Tensor:
    return F.normalize(network(view.crop(picture, network.side(view.pixels)))[0], dim=-1)


def _colours(network: Dino, view: View, picture: Tensor) -> Tensor:
    """Of each patch's quarters."""
    quarters = F.avg_pool2d(view.crop(picture, network.side(view.pixels)), PATCH // 2)
    return F.pixel_unshuffle(quarters, 2)[0].flatten(1).T


def _as_plane(values: Tensor) -> Tensor:
    side = round(len(values) ** 0.5)
    return values.view(1, 1, side, side)


def foreground(patches: Tensor) -> Tensor:
    """The patches that are least like the picture's border."""
    border = 1 - F.pad(torch.ones_like(_as_plane(patches[:, 0]))[..., 1:-1, 1:-1], (1,) * 4).flatten()
    unlike = _as_plane(-patches @ (border @ patches))
    return (unlike > split(unlike)).float()


def _box(weight: Tensor, picture: Tensor) -> Tensor:
    """Round the bulk of a coarse plane of weights, in the picture's pixels."""
    sides = []
    for axis, pixels in ((0, picture.shape[-1]), (1, picture.shape[-2])):
        mass = (weight[0, 0] + 1e-6).sum(axis)
        places = (torch.arange(len(mass)) + 0.5) / len(mass)
        centre = places @ mass / mass.sum()
        reach = 2.2 * ((places - centre).square() @ mass / mass.sum()).sqrt() + 0.5 / len(mass)
        sides.append(pixels * torch.stack([centre - reach, centre + reach]).clamp(0, 1))
    return torch.stack(sides, 1).flatten()


@dataclass(frozen=True)
class Subject(Loss):
    network: Dino
    summary: Tensor
    """The mean class token."""
    parts: Tensor
    """The tokens of the subject's patches."""
    colours: Tensor
    """And their colours."""
    others: Tensor
    """The tokens of the patches round it."""
    thumbnail: Tensor
    rigid: float
    origin: str = ""
    name = "Subject"
    composes = True
    rank = 1

    @classmethod
    def of(cls, network: Dino, references: Tensor, masks: Tensor | None, rigid: float) -> Subject:
        summaries, parts, colours, others, thumbnails = [], [], [], [], []
        for place, picture in enumerate(references.split(1)):
            if masks is not None and masks[place % len(masks)].any():
                shape = masks[place % len(masks), None]
                view = View.round(picture, shape)
            else:
                shape = foreground(_tokens(network, View.round(picture), picture)[1:])
                view, shape = View.of(*_box(shape, picture).tolist()), resize(shape, picture.shape[-2:])
            tokens = _tokens(network, view, picture)
            inside = view.crop(shape, network.side(view.pixels) // PATCH).flatten()
            summaries.append(tokens[0])
            parts.append(tokens[1:][inside >= inside.max() / 2])
            colours.append(_colours(network, view, picture)[inside >= inside.max() / 2])
            others.append(tokens[1:][inside < inside.max() / 2])
            thumbnails.append(view.crop(picture, THUMBNAIL))
        return cls(
            network,
            F.normalize(torch.stack(summaries).mean(0), dim=0),
            torch.cat(parts),
            torch.cat(colours),
            torch.cat(others),
            thumbnails[0],
            rigid,
        )

    def __call__(self, sample: Sample) -> Score:
        picture, box = self._locate(sample)
        view = View.of(*box.tolist())
        tokens = _tokens(self.network, shaken := view.shaken(sample.dice, SHAKE, mirror=False), picture)
        loss = 1 - tokens[0] @ self.summary
        if sample.dice:
            loss = loss + self._parts_loss(tokens[1:], _colours(self.network, shaken, picture))
        loss = loss + 4 * self.rigid * F.l1_loss(view.crop(picture, THUMBNAIL), self.thumbnail)
        return Score(loss, [box])

    def _parts_loss(self, patches: Tensor, colours: Tensor) -> Tensor:
        """Each part of the subject should appear somewhere, in any pose, and what looks like a part have its colour."""
        weight, wanted = self._wanted_colours(patches.detach())
        tinted = (weight * (colours - wanted).square().mean(1)).mean()
        return 1 - (self.parts @ patches.T).amax(1).mean() + COLOURS * tinted

    def _wanted_colours(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """For each: how much it looks like a part, unless it looks more like the ground, and that part's colours."""
        likeness, nearest = (torch.cat([self.parts, self.others]) @ patches.T).max(0)
        weight = (likeness - likeness.min()) / (likeness.max() - likeness.min() + 1e-6)
        return weight * (nearest < len(self.parts)), self.colours[nearest.clamp(max=len(self.parts) - 1)]

    def describe(self, sample: Sample) -> str:
        picture, box = self._locate(sample)
        likeness = float(_tokens(self.network, View.of(*box.tolist()), picture)[0] @ self.summary)
        return f"{likeness:.0%} like the reference by the network that steered. Others of its kind score about 50%."

    def _locate(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The picture with no gradient in the places of other subjects, and its own box."""
        free = torch.ones_like(sample.picture[:, :1])
        for left, top, right, bottom in (box.clamp(min=0).long().tolist() for box in sample.taken):
            free[..., top:bottom, left:right] = 0
        if sample.mask is None:
            with torch.no_grad():
                patches = _tokens(self.network, View.round(sample.picture), sample.picture)[1:]
                match = _as_plane((patches @ self.parts.T).amax(1))
                match = match * resize(free, match.shape[-2:])
                box = _box((match - split(match)).clamp(min=0), sample.picture)
        else:
            view = View.round(sample.picture, sample.mask)
            corners = view.centre - view.across - view.down, view.centre + view.across + view.down
            box, free = torch.tensor([side for corner in corners for side in (corner.real, corner.imag)]), sample.mask
        return sample.picture.detach().lerp(sample.picture, free), box

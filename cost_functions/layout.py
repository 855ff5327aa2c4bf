"""The wish that a segmentation network finds each class where a map says: RectifID's per-pixel cross-entropy."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..networks.labeller import Segmenter
from ..steering.wish import Look, Objective
from .resample import resize
from .views import View

SHAKE = 0.04


@dataclass(frozen=True)
class Layout(Objective):
    network: Segmenter
    groups: list[list[int]]
    """The network's classes for each name."""
    shapes: Tensor
    """(batch, names, height, width), 1 where each name belongs. What is left over must be none of them."""
    name = "Layout"
    composes = True
    anchored_rate = 1.0

    @property
    def networks(self) -> list[object]:
        return [self.network]

    def _compare(self, look: Look, view: View) -> tuple[Tensor, Tensor]:
        """Log-chances and wanted shares of each name, and last of all the other classes."""
        logits = self.network(view.crop(look.picture, self.network.side)).log_softmax(1)
        others = sorted(set(range(logits.shape[1])).difference(*self.groups))
        rest = logits[:, others].logsumexp(1) if others else torch.zeros_like(logits[:, 0]).detach()
        found = torch.stack([*(logits[:, group].logsumexp(1) for group in self.groups), rest], 1)
        shapes = resize(self.shapes[look.item % len(self.shapes), None].to(logits), look.picture.shape[-2:])
        wanted = torch.cat([shapes, (1 - shapes.sum(1, keepdim=True)).clamp(min=0)], 1)
        return found, view.crop(wanted if look.mask is None else wanted * look.mask, found.shape[-1])

    def loss(self, look: Look) -> Tensor:
        found, wanted = self._compare(look, View.round(look.picture).shaken(look.dice, SHAKE))
        if look.dice:  # a small shape counts for more than its area
            wanted = wanted / (wanted.mean((2, 3), keepdim=True) + 0.01).sqrt()
        return -(found * wanted).sum(1).mean()

    def describe(self, look: Look) -> str:
        found, wanted = self._compare(look, View.round(look.picture))
        seen = F.one_hot(found.argmax(1), found.shape[1]).movedim(-1, 1) * wanted.sum(1, keepdim=True)
        overlaps = seen.minimum(wanted).sum((0, 2, 3)) / seen.maximum(wanted).sum((0, 2, 3)).clamp(min=1e-6)
        names = (self.network.labels[group[0]] for group in self.groups)
        return (
            ", ".join(
                f'"{name}" overlaps its shape by {float(each):.0%}' for name, each in zip(names, overlaps, strict=False)
            )
            + "."
        )

    def misses(self, look: Look) -> Tensor:
        found, wanted = self._compare(look, View.round(look.picture))
        return resize((wanted * (1 - found.exp())).sum(1, keepdim=True), look.picture.shape[-2:])

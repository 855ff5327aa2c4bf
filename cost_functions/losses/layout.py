"""RectifID's per-pixel cross-entropy: a segmentation network must find each class where a map says."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...networks.labeller import Segmenter
from ...steering.goal import Loss, Sample, Score
from ..resample import resize
from .views import View

SHAKE = 0.04


@dataclass(frozen=True)
class Layout(Loss):
    network: Segmenter
    groups: list[list[int]]
    """The network's classes for each name."""
    shapes: Tensor
    """(batch, names, height, width), 1 where each name belongs. What is left over must be none of them."""
    name = "Layout"
    composes = sees_all = True

    def cropped(self, crop: Callable[[Tensor], Tensor]) -> Layout:
        return replace(self, shapes=crop(self.shapes))

    def _compare(self, sample: Sample, view: View) -> tuple[Tensor, Tensor]:
        """Log-chances and wanted shares of each name, and last of all the other classes."""
        logits = self.network(view.crop(sample.picture, self.network.side)).log_softmax(1)
        others = sorted(set(range(logits.shape[1])).difference(*self.groups))
        rest = logits[:, others].logsumexp(1) if others else torch.zeros_like(logits[:, 0]).detach()
        found = torch.stack([*(logits[:, group].logsumexp(1) for group in self.groups), rest], 1)
        shapes = resize(self.shapes[sample.item % len(self.shapes), None], sample.picture.shape[-2:])
        wanted = torch.cat([shapes, (1 - shapes.sum(1, keepdim=True)).clamp(min=0)], 1)
        return found, view.crop(wanted if sample.mask is None else wanted * sample.mask, found.shape[-1])

    def __call__(self, sample: Sample) -> Score:
        found, wanted = self._compare(sample, View.round(sample.picture).shaken(sample.dice, SHAKE))
        if sample.dice:  # a small shape counts for more than its area
            wanted = wanted / (wanted.mean((2, 3), keepdim=True) + 0.01).sqrt()
        return Score(-(found * wanted).sum(1).mean())

    def describe(self, sample: Sample) -> str:
        found, wanted = self._compare(sample, View.round(sample.picture))
        seen = F.one_hot(found.argmax(1), found.shape[1]).movedim(-1, 1) * wanted.sum(1, keepdim=True)
        overlaps = seen.minimum(wanted).sum((0, 2, 3)) / seen.maximum(wanted).sum((0, 2, 3)).clamp(min=1e-6)
        names = (self.network.labels[group[0]] for group in self.groups)
        return (
            ", ".join(
                f'"{name}" overlaps its shape by {float(each):.0%}' for name, each in zip(names, overlaps, strict=False)
            )
            + "."
        )

    def misses(self, sample: Sample) -> Tensor:
        found, wanted = self._compare(sample, View.round(sample.picture))
        return resize((wanted * (1 - found.exp())).sum(1, keepdim=True), sample.picture.shape[-2:])

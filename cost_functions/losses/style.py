"""A loss that asks that the picture has the look of a reference, by Gram matrices of patch features."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ...steering.goal import Loss, Sample, Score
from .views import View

SHAKE = 0.06


class Textures(Protocol):
    def side(self, pixels: float) -> int: ...

    def textures(self, picture: Tensor) -> Tensor: ...


def _gram(network: Textures, view: View, picture: Tensor, mask: Tensor | None) -> Tensor:
    tokens = network.textures(view.crop(picture, network.side(view.pixels)))[0]
    weight = (
        torch.ones_like(tokens[:, 0]) if mask is None else view.crop(mask, math.isqrt(len(tokens))).flatten() + 1e-6
    )
    return (tokens.T * weight) @ tokens / weight.sum()


@dataclass(frozen=True)
class Style(Loss):
    network: Textures
    gram: Tensor
    name = "Style"
    first_sigma, force = 0.87, 0.45  # earlier or harder, the style replaces the content

    @classmethod
    def of(cls, network: Textures, references: Tensor) -> Style:
        grams = [_gram(network, View.round(each), each, None) for each in references.split(1)]
        return cls(network, torch.stack(grams).mean(0))

    def __call__(self, sample: Sample) -> Score:
        view = View.round(sample.picture, sample.mask).shaken(sample.dice, SHAKE)
        gram = _gram(self.network, view, sample.picture, sample.mask)
        return Score((gram - self.gram).norm() / self.gram.norm().item())

    def describe(self, sample: Sample) -> str:
        grey = sample._replace(picture=torch.full_like(sample.picture, 0.5))
        own, plain = (float(self(each).value) for each in (sample, grey))
        return (
            f"its colours and textures are {own:.0%} from the reference's. 0% is the same; plain grey has {plain:.0%}."
        )

"""The wish that a classifier sees a class in the picture, or does not: equation 5 of the FlowChef paper."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.labeller import Classifier
from ..steering.wish import Look, Objective
from .views import View

SHAKE = 0.1


@dataclass(frozen=True)
class Category(Objective):
    network: Classifier
    classes: list[int]
    away: bool
    name = "Class"
    composes = True

    @property
    def networks(self) -> list[object]:
        return [self.network]

    def _logits(self, look: Look) -> Tensor:
        view = View.round(look.picture, look.mask).shaken(look.dice, SHAKE)
        return self.network(view.crop(look.picture, self.network.side))[0]

    def loss(self, look: Look) -> Tensor:
        logits = self._logits(look)
        wanted = torch.full_like(logits, self.away, dtype=torch.bool)
        wanted[self.classes] = not self.away
        # A sure network gives -log p no usable gradient, though a fooled one is sure too. The odds keep theirs.
        return (logits if look.dice is None else logits[~wanted]).logsumexp(0) - logits[wanted].logsumexp(0)

    def describe(self, look: Look) -> str:
        chances, labels = self._logits(look).softmax(0), self.network.labels
        return (
            f'{float(chances[self.classes].sum()):.0%} "{labels[self.classes[0]]}", which is '
            f'{"not " * self.away}wanted. The classifier\'s first choice is "{labels[int(chances.argmax())]}".'
        )

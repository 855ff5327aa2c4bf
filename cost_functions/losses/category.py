"""A loss that asks that a classifier sees a class in the picture, or does not: equation 5 of the FlowChef paper."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...networks.labeller import Classifier
from ...steering.goal import Loss, Sample, Score
from .views import View

SHAKE = 0.1


@dataclass(frozen=True)
class Category(Loss):
    network: Classifier
    classes: list[int]
    away: bool
    name = "Class"
    composes = searches = True
    force = 0.3  # a classifier's gradient soon looks harsh

    def _logits(self, sample: Sample) -> Tensor:
        view = View.round(sample.picture, sample.mask).shaken(sample.dice, SHAKE)
        return self.network(view.crop(sample.picture, self.network.side))[0]

    def __call__(self, sample: Sample) -> Score:
        logits = self._logits(sample)
        wanted = torch.full_like(logits, self.away, dtype=torch.bool)
        wanted[self.classes] = not self.away
        # A sure network gives -log p no usable gradient, though a fooled one is sure too. The odds keep theirs.
        return Score((logits if sample.dice is None else logits[~wanted]).logsumexp(0) - logits[wanted].logsumexp(0))

    def describe(self, sample: Sample) -> str:
        chances, labels = self._logits(sample).softmax(0), self.network.labels
        return (
            f'{float(chances[self.classes].sum()):.0%} "{labels[self.classes[0]]}", which is '
            f'{"not " * self.away}wanted. The classifier\'s first choice is "{labels[int(chances.argmax())]}".'
        )

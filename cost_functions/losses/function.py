"""The loss that another pack states as a function of the picture."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...steering.goal import Loss, Sample, Score


@dataclass(frozen=True)
class Function(Loss):
    name: str
    function: Callable[[Tensor], Tensor]
    """Of an IMAGE with one item."""
    sees_all, on_cpu = True, False

    def __call__(self, sample: Sample) -> Score:
        return Score(self.function(sample.picture.movedim(1, -1)).sum())

    def describe(self, sample: Sample) -> str:
        noise = torch.rand(sample.picture.shape, generator=torch.Generator().manual_seed(0)).to(sample.picture.device)
        own, grey, speckled = (float(self(Sample(each)).value) for each in (sample.picture, 0 * noise + 0.5, noise))
        return f"its loss is {own:.3g}, and lower is better. Plain grey has {grey:.3g}, and noise {speckled:.3g}."

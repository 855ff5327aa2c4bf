"""The loss that another pack states as a function of the picture."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ...steering.goal import Loss, Sample, Score


@dataclass(frozen=True)
class Function(Loss):
    name: str
    function: Callable[[Tensor], Tensor]
    """Of an IMAGE with one item."""

    def __call__(self, sample: Sample) -> Score:
        return Score(self.function(sample.picture.movedim(1, -1)).sum())

    def describe(self, sample: Sample) -> str:
        return f"its loss is {float(self(sample).value):.3g}. Lower is better."

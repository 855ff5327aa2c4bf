"""The wish that another pack states as a function of the picture."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..steering.wish import Look, Objective


@dataclass(frozen=True)
class Function(Objective):
    name: str
    function: Callable[[Tensor], Tensor]
    """Of an IMAGE with one item."""

    def loss(self, look: Look) -> Tensor:
        return self.function(look.picture.movedim(1, -1)).sum()

    def describe(self, look: Look) -> str:
        return f"its loss is {float(self.loss(look)):.3g}. Lower is better."

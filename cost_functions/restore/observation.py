"""What is left of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import selected
from ...steering.run import Codec
from ...steering.step import Step
from ..masks import held
from .operators import Operator


@dataclass(frozen=True)
class Observation:
    """y = A x, where `known` is 1. Both are at the resolution of y."""

    operators: Sequence[Operator]
    """One for each item. They differ in their kernels alone."""
    values: Tensor
    known: Tensor
    masked: bool
    """Whether any of `known` is under 1. Kept here so that no run has to ask the device."""

    def to(self, device: torch.device) -> Observation:
        operators = [operator.to(device) for operator in self.operators]
        return Observation(operators, self.values.to(device), self.known.to(device), self.masked)

    def part(self, items: slice) -> Observation:
        return Observation(self.operators[items], self.values[items], self.known[items], self.masked)

    def select(self, items: Sequence[int]) -> Observation:
        operators = [self.operators[item] for item in items]
        return Observation(operators, selected(self.values, items), selected(self.known, items), self.masked)

    def degraded(self, pictures: Tensor) -> Tensor:
        return torch.cat([operator(each) for each, operator in zip(pictures.split(1), cycle(self.operators))])

    def known_cells(self, codec: Codec, noise_left: float) -> Tensor:
        """The share of each latent cell that is still held."""
        return codec.cells(F.interpolate(held(self.known, noise_left), scale_factor=self.operators[0].scale))


@dataclass
class Memory:
    """What a constraint carries from step to step. None of it is larger than a latent."""

    sigma: float = 1.0
    """At its last pass through the VAE."""
    constants: list[Tensor] = field(default_factory=list)
    """What it works out only once."""
    wanted: Tensor | None = None

    def is_due(self, step: Step, gap: float) -> bool:
        """Whether to pass through the VAE now."""
        if due := self.sigma - step.next_sigma >= gap:
            self.sigma = step.next_sigma
        return due

"""What is left of a picture, and the paper's costs for agreeing with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor

from ..steering.goal import Cost
from ..steering.protocols import Codec, Step
from .operators import Degradation


@dataclass(frozen=True)
class Observation:
    """y = A x, where `known` is 1. Both are at the resolution of y."""

    operators: Sequence[Degradation]
    """One for each item. They differ in their kernels alone."""
    values: Tensor
    known: Tensor
    masked: bool
    """Whether any of `known` is under 1. Kept here so that no run has to ask the device."""

    def to(self, device: torch.device) -> "Observation":
        operators = [operator.to(device) for operator in self.operators]
        return Observation(operators, self.values.to(device), self.known.to(device), self.masked)

    def part(self, items: slice) -> "Observation":
        return Observation(self.operators[items], self.values[items], self.known[items], self.masked)

    def degraded(self, pictures: Tensor) -> Tensor:
        return torch.cat([operator(each) for each, operator in zip(pictures.split(1), cycle(self.operators))])

    def known_cells(self, codec: Codec, level: float) -> Tensor:
        """The share of each latent cell that is held at a noise level. A half-known pixel is let go half way."""
        held = (self.known > 1 - level).float()
        return codec.cells(F.interpolate(held, scale_factor=self.operators[0].scale))


class ObservationCost(Cost):
    """The part that inpainting and restoration share. `latent` is the encoded guess."""

    def __init__(self, observation: Observation, codec: Codec, latent: Tensor) -> None:
        self.observation, self.codec, self.latent = observation.to(latent.device), codec, latent
        self.needs_decoder = not all(operator.is_identity for operator in observation.operators)
        self.last_look = 1.0

    def look_is_due(self, step: Step, gap: float) -> bool:
        """Spaces the passes through the VAE by noise level, so that their number does not grow with the steps."""
        due = self.last_look - step.next_level >= gap
        if due:
            self.last_look = step.next_level
        return due

    def loss(self, step: Step, through_decoder: bool) -> Tensor:
        """Equation 3 over the known cells, or equation 4 on the paper's range of [-1, 1]."""
        seen = self.observation
        if not through_decoder:
            return (seen.known_cells(self.codec, 0.5) * (step.estimate - self.latent) ** 2).mean((1, 2, 3))
        return (seen.known * (2 * (seen.degraded(self.codec.decode(step.estimate)) - seen.values)) ** 2).mean((1, 2, 3))

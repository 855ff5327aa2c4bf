"""The goal for a picture that is intact outside a mask."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..steering.protocols import Codec, Pull, Step
from .fill import fill
from .observation import Observation, ObservationCost

LOOK_GAP = 0.22
KEEP_KNOWN = 0.87  # a known cell's noise remembers past corrections; under 1, they cannot pile up
MIXING = 4  # the hole keeps (s'(1-s) / s(1-s'))^MIXING of its noise: the same churn at any number of steps


@dataclass(frozen=True)
class Inpainting:
    observation: Observation
    is_exact = True

    @property
    def guess(self) -> Tensor:
        return self.observation.values

    def start(self, codec: Codec, latent: Tensor) -> "InpaintingCost":
        return InpaintingCost(self.observation, codec, latent)

    def finish(self, picture: Tensor) -> Tensor:
        return paste(self.observation.to(picture.device), picture)


def paste(observation: Observation, picture: Tensor) -> Tensor:
    """Restores the known pixels, and carries their correction smoothly into the hole so that no seam is left."""
    correction = fill(observation.values - picture, (observation.known > 0.95).float())
    return (picture + correction).clamp(0, 1).lerp(observation.values, observation.known)


class InpaintingCost(ObservationCost):
    def pull(self, step: Step) -> Pull:
        level, next_level = step.level, step.next_level
        if next_level > 0 and self.look_is_due(step, LOOK_GAP):
            # Cells on the rim encode both sides of it, so their target must follow what grows in the hole.
            self.latent = self.codec.encode(paste(self.observation, step.picture))
        known = self.observation.known_cells(self.codec, level)
        keep_hole = (next_level * (1 - level) / (level * (1 - next_level))) ** MIXING
        # Overshooting at high noise makes the model heed known cells that it would take for noise.
        delta = (1 + next_level) * known * (self.latent - step.estimate)
        return Pull(
            delta, known, torch.lerp(torch.full_like(known, keep_hole), torch.full_like(known, KEEP_KNOWN), known)
        )

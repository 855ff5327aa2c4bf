"""The default method: each cost says outright how D should change. No learning rate, no backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .protocols import Codec, Cost, Denoiser, Move, Step, share


@dataclass(frozen=True)
class Direct:
    costs: Sequence[tuple[Cost, float]]
    """Each with its strength."""
    codec: Codec

    def evaluate(self, denoise: Denoiser, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        return x, denoise(x)

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move:
        step = Step(level, next_level, estimate, self.codec)
        delta, claim, keep = torch.zeros_like(estimate), estimate.new_zeros(()), estimate.new_ones(())
        for cost, strength in self.costs:
            if weight := share(strength, level, next_level):
                pull = cost.pull(step)
                delta = delta + weight * pull.delta
                claim = claim + weight * pull.claim
                keep = torch.minimum(keep, 1 - weight * (1 - pull.keep))
        return Move((1 - next_level) * delta / claim.clamp(min=1), keep)

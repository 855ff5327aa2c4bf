"""The default method: each cost says outright how D should change. No learning rate, no backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .goal import Cost, denoiser, weighted
from .protocols import Flow, Move, Run, Step


@dataclass(frozen=True)
class Direct:
    costs: Sequence[tuple[Cost, float]]
    """Each with its strength."""
    run: Run

    def evaluate(self, flow: Flow, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        return x, denoiser(weighted(self.costs, level, self.run.next_level(level)), flow, level)(x)

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move:
        step = Step(level, next_level, estimate, self.run.codec)
        delta, claim, keep = torch.zeros_like(estimate), estimate.new_zeros(()), estimate.new_ones(())
        for cost, weight in weighted(self.costs, level, next_level):
            if pull := cost.pull(step):
                delta = delta + weight * pull.delta
                claim = claim + weight * pull.claim
                keep = torch.minimum(keep, 1 - weight * (1 - pull.keep))
        move = Move((1 - next_level) * delta / claim.clamp(min=1), keep)
        for cost, _ in self.costs:
            cost.follow(step, move)
        return move

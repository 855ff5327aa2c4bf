"""The default method. Hard goals say outright how D should change, and soft ones push. There is no learning rate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .goal import Cost, denoiser, weighted
from .protocols import Flow, Move, Run, Step
from .wish import WishCost
from .wishes import Wishes


class Direct:
    def __init__(self, costs: Sequence[tuple[Cost, float]], run: Run) -> None:
        """Each cost comes with its strength."""
        self.costs, self.run = costs, run
        self.wishes = Wishes([cost for cost, _ in costs if isinstance(cost, WishCost)], run)
        self.iterations = self.wishes.iterations

    def evaluate(self, flow: Flow, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        denoise = denoiser(weighted(self.costs, level, self.run.next_level(level)), flow, level)

        def ask(x: Tensor) -> Tensor:
            estimate = denoise(x)
            self.wishes.respond = (lambda nudge: flow(x + level * nudge) - estimate) if denoise is flow else None
            return estimate

        estimate = ask(x)
        for _ in range(self.wishes.due(level)):
            step = self._step(level, level, estimate)
            shift, keep = self._announce(step, self.wishes.iterate(step, self._free(step)))
            signal, fresh = (1 - level) * estimate, self.run.fresh_noise(x, level, 1000 + self.wishes.done)
            x = signal + shift + keep * (x - signal) + level * (1 - keep**2).sqrt() * fresh
            estimate = ask(x)
            self.run.tick(estimate)
        return x, estimate

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move:
        step = self._step(level, next_level, estimate)
        push = self.wishes.push(step, self._free(step)) if self.wishes.costs else 0
        delta, claim, keep = torch.zeros_like(estimate), estimate.new_zeros(()), estimate.new_ones(())
        for cost, weight in weighted(self.costs, level, next_level):
            if pull := cost.pull(step):
                delta = delta + weight * pull.delta
                claim = claim + weight * pull.claim
                keep = torch.minimum(keep, 1 - weight * (1 - pull.keep))
        return self._announce(step, Move(push + (1 - next_level) * delta / claim.clamp(min=1), keep))

    def _step(self, level: float, next_level: float, estimate: Tensor) -> Step:
        return Step(level, next_level, estimate, self.run.codec, is_shared=len(self.costs) > 1)

    def _free(self, step: Step) -> Tensor:
        """What neither the host's noise mask nor an exact goal holds."""
        free = self.run.free * torch.ones_like(step.estimate[:, :1])
        for cost, _ in weighted(self.costs, step.level, self.run.next_level(step.level)):
            free = free * (1 - cost.held(step))
        return free

    def _announce(self, step: Step, move: Move) -> Move:
        for cost, _ in self.costs:
            cost.follow(step, move)
        return move

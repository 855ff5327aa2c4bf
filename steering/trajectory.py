"""Makes the steered step under any sampler.

A model patch cannot move the sampler's x. So the steered state is x + s u, which is all that the model sees, and the
offset u absorbs every move. Both states obey the same ODE, so the sampler need not know.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .goal import Goal
from .run import Denoiser, Run
from .soft import RunningLoss, SoftGoal
from .step import Move, Step, noise_in


class Aim(NamedTuple):
    """What a method is made from."""

    goal: Goal | SoftGoal
    latent: Tensor
    """As for `Goal.start`."""
    strength: float = 1.0


class Method(Protocol):
    """Turns goals into moves: the default one, or a published algorithm."""

    iterations: int
    """How often it ticks."""
    losses: Sequence[RunningLoss]

    def evaluate(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Step:
        """The step that starts here. It may have moved x, and does not yet know its `next_sigma`."""
        ...

    def move(self, step: Step) -> Move: ...


class Trajectory:
    def __init__(self, method: Method, run: Run) -> None:
        self.method, self.run = method, run
        self.offset: Tensor | float = 0.0
        self.follows = torch.tensor(True)
        """Where the sampler's own step counts. What it adds to Euler's assumes a smooth path, with no noise renewed."""
        self.last: tuple[Step, Tensor] | None = None
        """With the noise in the sampler's own x."""
        self.visits: Counter[int] = Counter()

    def denoise(self, denoiser: Denoiser, x: Tensor, sigma: float) -> Tensor:
        """Answers the sampler's question for D at `x`."""
        state, arrival = self.arrive(x, sigma)
        step = self.method.evaluate(denoiser, state, sigma, arrival)
        assert step.x is not None
        self.offset, self.last = (step.x - x) / sigma, (step, noise_in(x, step.denoised, sigma))
        return step.denoised

    def arrive(self, x: Tensor, sigma: float) -> tuple[Tensor, tuple[Step, Move] | None]:
        """The steered state for the sampler's `x`, and what led to it. Each arrival at a lower sigma is a step."""
        if self.last is None:
            return x.clone(), None  # some samplers update x in place
        (step, before), free, arrival = self.last, self.run.free, None
        move = Move(x.new_zeros(()), x.new_ones(()))  # the sampler corrects itself, or goes back up
        if sigma < step.sigma * (1 - 1e-5):
            step = replace(step, next_sigma=sigma)
            move = self.method.move(step)
            arrival, self.follows = (step, move), move.keep == 1
        if sigma == 0:
            return x + free * (move.shift - ~self.follows * (x - step.denoised)), arrival
        after = noise_in(x, step.denoised, sigma)
        kept = self._dot(before, after) / (self._dot(before, before) + 1e-12)  # 1 for Euler, 0 for LCM
        noise = torch.where(self.follows, after + kept * self.offset, before + self.offset)
        self.visits[round(sigma * 1e4)] += 1
        fresh = self.run.fresh_noise(x, sigma, self.visits[round(sigma * 1e4)])
        return x + free * (move.to(sigma, step.denoised, noise, fresh) - x), arrival

    def _dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.run.free * a * b).sum((1, 2, 3), keepdim=True)

"""The steered step, under any sampler.

A model patch cannot move the sampler's x. So the steered state is x + s u, which is all that the model sees, and the
offset u absorbs every move. Both states obey the same ODE, so the sampler need not know.
"""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from .protocols import Flow, Method, Run


class Call(NamedTuple):
    x: Tensor
    level: float
    estimate: Tensor


class Trajectory:
    def __init__(self, method: Method, run: Run) -> None:
        self.method, self.run, self.free = method, run, run.free
        self.offset: Tensor | float = 0.0
        self.trust = torch.ones(())
        self.last: Call | None = None
        self.visits: Counter[int] = Counter()

    def estimate(self, flow: Flow, x: Tensor, level: float) -> Tensor:
        """Answers the sampler's question for D at `x`."""
        state, estimate = self.method.evaluate(flow, self.state(x, level), level)
        self.offset = (state - x) / level
        self.last = Call(x.clone(), level, estimate)  # some samplers update x in place
        return estimate

    def state(self, x: Tensor, level: float) -> Tensor:
        """The steered state for the sampler's `x`. Each arrival at a lower level is a step:

        x' = (1-s') D + δ + s' (c e + sqrt(1-c²) ξ),

        where e is the noise carried down, and ξ is fresh.
        """
        last = self.last
        if last is None:
            return x
        if level < last.level * (1 - 1e-5):
            shift, c = self.method.move(last.level, level, last.estimate)
            # What a sampler adds to Euler's step assumes a smooth path. Fresh noise breaks the path, and so the trust.
            self.trust = c.clamp(min=0) ** 8
        else:  # the sampler corrects itself, or goes back up
            shift, c = x.new_zeros(()), x.new_ones(())
        signal, trust = (1 - level) * last.estimate, self.trust
        if level == 0:
            return x + self.free * (shift - (1 - trust) * (x - signal))
        before, after = (last.x - (1 - last.level) * last.estimate) / last.level, (x - signal) / level
        kept = self._dot(before, after) / (self._dot(before, before) + 1e-12)  # 1 for Euler, 0 for LCM
        e = (1 - trust) * (before + self.offset) + trust * (after + kept * self.offset)
        variance = 1 - 2 * trust * (1 - trust) * (1 - kept.clamp(0, 1))
        self.visits[round(level * 1e4)] += 1
        fresh = self.run.fresh_noise(x, level, self.visits[round(level * 1e4)])
        steered = signal + shift + level * (c * e + (1 - c**2 * variance).sqrt() * fresh)
        return x + self.free * (steered - x)

    def _dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.free * a * b).sum((1, 2, 3), keepdim=True)

"""The steered step, under any sampler.

A model patch cannot move the sampler's x. So the steered state is x + s u, which is all that the model sees, and the
offset u absorbs every move. Both states obey the same ODE, so the sampler need not know.
"""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from .protocols import Flow, Method


class Call(NamedTuple):
    x: Tensor
    level: float
    estimate: Tensor


class Trajectory:
    """One run. `free` is 0 where the host's own noise mask holds the latent; `noise_scale` is the RMS of pure noise."""

    def __init__(self, method: Method, seed: int, free: Tensor | float = 1.0, noise_scale: float = 1.0) -> None:
        self.method, self.seed, self.free, self.noise_scale = method, seed, free, noise_scale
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
        steered = signal + shift + level * (c * e + (1 - c**2 * variance).sqrt() * self._fresh_noise(x, level))
        return x + self.free * (steered - x)

    def _dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (self.free * a * b).sum((1, 2, 3), keepdim=True)

    def _fresh_noise(self, like: Tensor, level: float) -> Tensor:
        # Seeded by the level too, so that the second half of a split run does not repeat the first half's noise.
        place = round(level * 1e4)
        self.visits[place] += 1
        generator = torch.Generator(like.device).manual_seed(hash((self.seed, place, self.visits[place])) % 2**63)
        return self.noise_scale * torch.randn(like.shape, generator=generator, device=like.device)

"""The steered step, under any sampler.

A model patch cannot move the sampler's x. So the steered state is x + s u, which is all that the model sees, and the
offset u absorbs every move. Both states obey the same ODE, so the sampler need not know.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .protocols import Denoiser, Method


class Call(NamedTuple):
    x: Tensor
    level: float
    estimate: Tensor


class Trajectory:
    """One run. `free` is 0 where the host's own noise mask holds the latent; `noise_scale` is the RMS of pure noise."""

    def __init__(self, method: Method, seed: int, free: Tensor | float = 1.0, noise_scale: float = 1.0) -> None:
        self.method, self.seed, self.free, self.noise_scale = method, seed, free, noise_scale
        self.offset: Tensor | float = 0.0
        self.last: Call | None = None

    def estimate(self, denoise: Denoiser, x: Tensor, level: float) -> Tensor:
        """Answers the sampler's question for D at `x`."""
        state, estimate = self.method.evaluate(denoise, self.state(x, level), level)
        self.offset = (state - x) / level
        self.last = Call(x.clone(), level, estimate)  # some samplers update x in place
        return estimate

    def state(self, x: Tensor, level: float) -> Tensor:
        """The steered state for the sampler's `x`. Each arrival at a lower level is a step:

        x' = (1-s') D + δ + s' (c e + sqrt(1-c²) ξ),

        where e is the noise that the sampler carried down, and ξ is fresh.
        """
        last = self.last
        if last is None or level > last.level * (1 - 1e-5):
            return x + level * self.offset
        move = self.method.move(last.level, level, last.estimate)
        if level == 0:
            return x + self.free * move.shift
        signal = (1 - level) * last.estimate
        kept = self._kept(last, (x - signal) / level)
        noise = (x - signal) / level + kept * self.offset
        c = (move.keep / kept.clamp(1e-3, 1)).clamp(-1, 1)  # a stochastic sampler has renewed some noise already
        steered = signal + move.shift + level * (c * noise + (1 - c**2).sqrt() * self._fresh_noise(x, level))
        return x + self.free * (steered - x)

    def _kept(self, last: Call, noise: Tensor) -> Tensor:
        """The share of its noise that the sampler carried over: 1 for Euler, 0 for LCM. The offset must fade alike."""
        before = (last.x - (1 - last.level) * last.estimate) / last.level
        common, total = ((self.free * before * other).sum((1, 2, 3), keepdim=True) for other in (noise, before))
        return common / (total + 1e-12)

    def _fresh_noise(self, like: Tensor, level: float) -> Tensor:
        # Seeded by the level too, so that the second half of a split run does not repeat the first half's noise.
        generator = torch.Generator(like.device).manual_seed(hash((self.seed, round(level * 1e6))) % 2**63)
        return self.noise_scale * torch.randn(like.shape, generator=generator, device=like.device)

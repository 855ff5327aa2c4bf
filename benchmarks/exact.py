"""Samples with no host, for denoisers that are known exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor

from ..steering.run import Codec, Denoiser, Run
from ..steering.trajectory import Aim, Method, Trajectory

MakeMethod = Callable[[Sequence[Aim], Run], Method]


@dataclass(frozen=True)
class Pixels:
    """The codec of a model that works on pixels."""

    contrast: float
    cell = 1

    def for_part(self, size: torch.Size) -> Pixels:
        return self

    def encode(self, picture: Tensor) -> Tensor:
        return (picture - 0.5) / self.contrast

    def decode(self, latent: Tensor) -> Tensor:
        return 0.5 + self.contrast * latent

    def cells(self, plane: Tensor) -> Tensor:
        return plane


def sampled(
    method: MakeMethod,
    aims: Sequence[Aim],
    codec: Pixels,
    denoiser: Callable[[float], object],
    noise: Tensor,
    steps: int,
    seed: int,
) -> Tensor:
    """By Euler's method, on SD3's schedule."""
    sigmas, x = [3 * t / (1 + 2 * t) for t in torch.linspace(1, 0, steps + 1).tolist()], noise
    run = Run(cast(Codec, codec), sigmas, seed, noise)
    trajectory = Trajectory(method(aims, run), run)
    for sigma, next_sigma in pairwise(sigmas):
        x = trajectory.denoise(cast(Denoiser, denoiser(sigma)), x, sigma).lerp(x, next_sigma / sigma)
    return trajectory.arrive(x, 0)[0]

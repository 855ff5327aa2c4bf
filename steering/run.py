"""What the host provides for one sampling run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Size, Tensor

from .settings import Settings
from .timing import Segment


class Denoiser(Protocol):
    """The model at one sigma, with the user's CFG and patches. It turns x into D."""

    @property
    def may_skip(self) -> bool:
        """False if the sampler listens in on the call."""
        ...

    def __call__(self, x: Tensor) -> Tensor: ...

    def ask(self, *queries: tuple[Tensor, object]) -> Sequence[Tensor]:
        """For each x under its prompt, in one batch where that is possible. The prompt None is the sampler's own."""
        ...

    def at(self, sigma: float) -> Denoiser: ...


class Codec(Protocol):
    """Converts between latents and RGB pictures of one size, in [0, 1] and unclamped."""

    cell: int
    """Pixels along one side of a latent cell."""
    size: Size

    def for_part(self, size: Size) -> Codec:
        """A codec for a part of the picture that begins on a cell."""
        ...

    def for_item(self, item: int) -> Codec:
        """For that picture of the batch alone."""
        ...

    def segments(self) -> Sequence[Segment]: ...

    def for_segment(self, segment: Segment) -> Codec: ...

    def encode(self, picture: Tensor) -> Tensor: ...

    def decode(self, latent: Tensor) -> Tensor: ...

    def linearised(self, latent: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The picture, and what turns a gradient at it into the gradient at the latent."""
        ...

    def cells(self, plane: Tensor) -> Tensor:
        """The mean of a picture-sized plane over each latent cell."""
        ...


@dataclass(frozen=True)
class Run:
    codec: Codec
    sigmas: Sequence[float]
    seed: int = 0
    noise: Tensor | None = None
    """The noise in the first x. None if the run takes over from another sampler."""
    free: Tensor | float = 1.0
    """0 where the host's own noise mask fixes the latent."""
    noise_scale: float = 1.0
    """The RMS of pure noise."""
    items: Sequence[int] = (0,)
    """Which of the seed's pictures each item of the batch is: the host's `batch_index`."""
    gradients: Callable[[], AbstractContextManager[object]] = torch.enable_grad
    tick: Callable[[Tensor], None] = lambda denoised: None
    """Shows the user that an iteration is done."""
    found: Callable[[Tensor], None] = lambda cells: None
    """Hands on the place that an edit has found."""
    settings: Settings = field(default_factory=Settings)

    def fresh_noise(self, like: Tensor, sigma: float, turn: int) -> Tensor:
        def draw(item: int) -> Tensor:
            # Seeded by sigma too, so that the second half of a split run does not repeat the first half's noise.
            seed = hash((self.seed, round(sigma * 1e4), turn, item)) % 2**63
            shape = len(like) // len(self.items), *like.shape[1:]
            return torch.randn(shape, generator=torch.Generator().manual_seed(seed))  # the same on any device

        return self.noise_scale * torch.cat([draw(item) for item in self.items]).to(like.device)

    def share(self, start: float, end: float, sigma: float, next_sigma: float) -> float:
        """How much of a step lies between those two shares of the steps that run."""
        ends = np.interp([sigma, next_sigma], self.sigmas[::-1], np.linspace(1, 0, len(self.sigmas))).tolist()
        if ends[0] == ends[1]:
            return float(start <= ends[0] <= end)
        return round(max(0.0, min(end, ends[1]) - max(start, ends[0])) / (ends[1] - ends[0]), 4)

    @property
    def first_sigma(self) -> float:
        """Under 1 for a `denoise` under 1. A run that takes over from another sampler has not seen it."""
        return 1.0 if self.noise is None else self.sigmas[0]

    def noise_left(self, sigma: float) -> float:
        return sigma / self.first_sigma

    def next_sigma(self, sigma: float) -> float:
        return next((s for s in self.sigmas if s < sigma * (1 - 1e-5)), 0)

    def steps_above(self, sigma: float) -> int:
        return sum(s > sigma for s in self.sigmas)

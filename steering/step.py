"""The steered step. FlowChef, FlowDPS, DDNM, DDIM and self-recurrence are all choices of its `Move`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from .run import Codec, Denoiser


class Move(NamedTuple):
    """How a step differs from Euler's."""

    shift: Tensor
    """δ."""
    keep: Tensor
    """c: how much of its noise each cell keeps, 0 to 1. DDIM's eta is sqrt(1 - c²)."""

    def to(self, sigma: float, denoised: Tensor, noise: Tensor, fresh: Tensor | float) -> Tensor:
        """x' = (1-s') D + δ + s' (c e + sqrt(1-c²) ξ)."""
        renewed = self.keep * noise + (1 - self.keep**2).sqrt() * fresh
        return (1 - sigma) * denoised + self.shift + sigma * renewed


def noise_in(x: Tensor, denoised: Tensor, sigma: float) -> Tensor:
    """e."""
    return (x - (1 - sigma) * denoised) / sigma


@dataclass(frozen=True)
class Step:
    """A model call, and where the sampler goes from it. All goals share it, so it is decoded once at most."""

    sigma: float
    next_sigma: float
    denoised: Tensor
    codec: Codec
    x: Tensor | None = None
    denoiser: Denoiser | None = None
    """What turned `x` into `denoised`, unless a goal has wrapped it."""
    decoded: Tensor | None = None
    """`denoised` as a picture, if that is at hand already."""
    is_shared: bool = False
    """Whether there are several goals."""
    free: Tensor | float = 1.0
    """How much of each cell no constraint and no noise mask fixes."""

    @cached_property
    def picture(self) -> Tensor:
        return (self.codec.decode(self.denoised) if self.decoded is None else self.decoded).clamp(0, 1)

    def second_order(self, keep: Tensor, sigma_before: float) -> Tensor:
        """The δ that gives back the variance which this step loses, for each unit that D has changed since the last.

        The step puts the mean D where a draw of x0 belongs, with the weight k. D's last change stands in for their
        difference, scaled as if D were linear in s², as a Gaussian's is near the end.
        """
        s, t = self.sigma, self.next_sigma
        k = 1 - t - keep * t * (1 - s) / s
        return k * min(0.75, s * (s - t) / (sigma_before**2 - s**2))

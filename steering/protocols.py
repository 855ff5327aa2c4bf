"""What the steered step and the host expect of each other."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Size, Tensor

Denoiser = Callable[[Tensor], Tensor]


class Question(NamedTuple):
    x: Tensor
    prompt: object = None
    """One of a goal's `prompts`. None is the sampler's own."""


class Flow(Protocol):
    """The model at one noise level, with the user's CFG and patches. It turns x into D."""

    def __call__(self, x: Tensor) -> Tensor: ...

    def ask(self, *questions: Question) -> Sequence[Tensor]:
        """In one batch, where that is possible."""
        ...

    def at(self, level: float) -> "Flow": ...


class Segment(NamedTuple):
    """A part of a clip that passes through the VAE as a clip of its own."""

    frames: slice
    latents: slice
    context: int
    """How many of its latent frames belong to the segment before."""


class Codec(Protocol):
    """Converts between latents and RGB pictures of one size, in [0, 1] and unclamped."""

    cell: int
    """Pixels along one side of a latent cell."""
    size: Size

    def for_part(self, size: Size) -> "Codec":
        """A codec for a part of the picture that begins on a cell."""
        ...

    def segments(self) -> Sequence[Segment]: ...

    def for_segment(self, segment: Segment) -> "Codec": ...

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
    """What is known when sampling begins."""

    codec: Codec
    schedule: Sequence[float]
    seed: int = 0
    noise: Tensor | None = None
    """The noise in the first x. None if the run takes over from another sampler."""
    paper: str | None = None
    """The preset, under the published algorithms."""
    free: Tensor | float = 1.0
    """0 where the host's own noise mask holds the latent."""
    noise_scale: float = 1.0
    """The RMS of pure noise."""
    level_at: Callable[[float], float] = lambda share: 1 - share
    """The noise level at a share of the way through sampling."""
    gradients: Callable[[], AbstractContextManager[object]] = torch.enable_grad
    tick: Callable[[Tensor], None] = lambda estimate: None
    """Shows the user that an iteration is done."""

    def fresh_noise(self, like: Tensor, level: float, turn: int) -> Tensor:
        # Seeded by the level too, so that the second half of a split run does not repeat the first half's noise.
        generator = torch.Generator(like.device).manual_seed(hash((self.seed, round(level * 1e4), turn)) % 2**63)
        return self.noise_scale * torch.randn(like.shape, generator=generator, device=like.device)

    def next_level(self, level: float) -> float:
        return next((s for s in self.schedule if s < level * (1 - 1e-5)), 0)

    def progress(self, level: float) -> float:
        """The share of the steps that are done."""
        return sum(s > level for s in self.schedule) / (len(self.schedule) - 1)


@dataclass
class Step:
    """A step from `level` down to `next_level`. All costs share it, so it is decoded once at most."""

    level: float
    next_level: float
    estimate: Tensor
    codec: Codec
    is_shared: bool = False
    """Whether there are several costs."""
    taken: dict[int, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    """Per item, the places that subjects have claimed."""

    @cached_property
    def picture(self) -> Tensor:
        return self.codec.decode(self.estimate).clamp(0, 1)

    def churned(self, rate: float) -> float:
        """The share of its noise that a cell keeps, if it is renewed at a `rate` that holds for any number of steps."""
        return (self.next_level * (1 - self.level) / (self.level * (1 - self.next_level))) ** rate


class Move(NamedTuple):
    """How a step differs from the sampler's own."""

    shift: Tensor
    """δ, added to x'."""
    keep: Tensor
    """How much of its noise each cell keeps, up to 1; below 0, it is reversed. The rest is drawn afresh."""


class Method(Protocol):
    """Turns costs into moves."""

    iterations: int
    """How often it ticks."""

    def evaluate(self, flow: Flow, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """The state that the step starts from, and its D."""
        ...

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move: ...

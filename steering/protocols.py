"""What the steered step, the costs and the host expect of each other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from torch import Size, Tensor

Denoiser = Callable[[Tensor], Tensor]
"""x to D, at one noise level."""


class Codec(Protocol):
    """Converts between latents and RGB pictures of one size, in [0, 1] and unclamped."""

    cell: int
    """Pixels along one side of a latent cell."""

    def for_part(self, size: Size) -> "Codec":
        """A codec for a part of the picture that begins on a cell."""
        ...

    def encode(self, picture: Tensor) -> Tensor: ...

    def decode(self, latent: Tensor) -> Tensor: ...

    def cells(self, plane: Tensor) -> Tensor:
        """The mean of a picture-sized plane over each latent cell."""
        ...


@dataclass
class Step:
    """A step from `level` down to `next_level`. All costs share it, so it is decoded once at most."""

    level: float
    next_level: float
    estimate: Tensor
    codec: Codec

    @cached_property
    def picture(self) -> Tensor:
        return self.codec.decode(self.estimate).clamp(0, 1)


class Pull(NamedTuple):
    """What one cost asks of a step."""

    delta: Tensor
    """The change to D."""
    claim: Tensor
    """How much of each cell the cost speaks for, 0 to 1. Costs that overlap share the cell."""
    keep: Tensor
    """How much of its noise each cell may keep, up to 1; below 0, it is reversed. The rest is drawn afresh."""


class Cost(Protocol):
    """One goal during one run."""

    @property
    def needs_decoder(self) -> bool:
        """Whether the goal can only be judged in pixels."""
        ...

    def pull(self, step: Step) -> Pull: ...

    def latent_loss(self, estimate: Tensor) -> Tensor:
        """The paper's cost in latent space, per item."""
        ...

    def pixel_loss(self, picture: Tensor) -> Tensor:
        """The paper's cost through the decoder, per item."""
        ...


class Goal(Protocol):
    """What a picture must satisfy. Immutable."""

    @property
    def guess(self) -> Tensor:
        """The best picture to be had without a model, at the size of the result."""
        ...

    @property
    def is_exact(self) -> bool:
        """Whether `finish` restores pixels bit for bit, and so must come after the others."""
        ...

    def start(self, codec: Codec, latent: Tensor) -> Cost:
        """Begins a run. `latent` is the encoded guess, on the device where the run takes place."""
        ...

    def finish(self, picture: Tensor) -> Tensor:
        """The nearest picture that meets the goal."""
        ...


class Move(NamedTuple):
    """How a step differs from the sampler's own."""

    shift: Tensor
    """δ, added to x'."""
    keep: Tensor
    """As in `Pull`."""


class Method(Protocol):
    """Turns costs into moves."""

    def evaluate(self, denoise: Denoiser, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """The state that the step starts from, and its D."""
        ...

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move: ...


def share(strength: float, level: float, next_level: float) -> float:
    """How much of a step is steered. A goal holds for the first `strength` of the way from noise to picture."""
    return min(1.0, max(0.0, (level - 1 + strength) / (level - next_level)))

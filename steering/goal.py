"""What a picture must satisfy. The host caches a `Goal`, which is immutable; each run starts a `Cost` from it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .protocols import Denoiser, Flow, Move, Run, Step
from .recipe import Recipe


def share(strength: float, level: float, next_level: float) -> float:
    """How much of a step is steered. A goal holds for the first `strength` of the way from noise to picture."""
    return min(1.0, max(0.0, (level - 1 + strength) / (level - next_level)))


class Pull(NamedTuple):
    """What one cost asks of a step."""

    delta: Tensor
    """The change to D."""
    claim: Tensor
    """How much of each cell the cost speaks for, 0 to 1. Costs that overlap share the cell."""
    keep: Tensor
    """As in `Move`."""


class Verdict(NamedTuple):
    text: str
    misses: Tensor
    """0 to 1 for each pixel."""


class Cost:
    """One goal during one run."""

    asks = False
    """Whether `estimate` takes the place of the sampler's model call."""
    needs_decoder = False
    """Whether the published algorithm judges the goal in pixels."""
    recipe: Recipe | None = None
    """The goal's own published values, if it has any."""
    remembers: tuple[str, ...] = ()
    """The attributes that carry its state from step to step, none larger than a latent."""

    def estimate(self, flow: Flow, x: Tensor, level: float) -> Tensor:
        return flow(x)

    def held(self, step: Step) -> Tensor | float:
        """How much of each cell must come out exactly, and so is closed to soft goals."""
        return 0.0

    def pull(self, step: Step) -> Pull | None:
        return None

    def follow(self, step: Step, move: Move) -> None:
        """Learns what all costs together made of the step."""

    def loss(self, step: Step, through_decoder: bool) -> Tensor | None:
        """The published cost, per item."""
        return None

    def close(self) -> None:
        """The run has ended."""


class Goal(ABC):
    is_exact = False
    """Whether `finish` restores pixels bit for bit."""
    needs_real_vae = False
    """Whether an encoding becomes the result, so that no tiny autoencoder will do."""

    @property
    def rank(self) -> tuple[int, ...]:
        """Goals are taken in this order, however they were chained: inexact, exact, then soft."""
        return (self.is_exact,)

    @property
    def networks(self) -> Sequence[object]:
        """Those that the host must have loaded."""
        return ()

    @property
    def prompts(self) -> Sequence[object]:
        """The conditionings that its costs ask about."""
        return ()

    @property
    def known(self) -> Tensor | None:
        """1 where `finish` puts the user's pixels back."""
        return None

    @abstractmethod
    def start(self, run: Run, latent: Tensor) -> Cost:
        """`latent` is on the run's device. It is the goal's own picture if it fixes the size, else the sampler's."""

    def for_video(self, frames: int) -> "Goal | None":
        """The goal as it applies to a clip, if it does."""
        return None

    def joined(self, later: "Goal") -> "Goal | None":
        """One goal in place of two, if they cannot be met apart."""
        return None

    def settled(self, untouched: Tensor) -> "Goal":
        """The goal as a finished run shows it. `untouched` is 1 at the pixels whose latent is still the goal's own."""
        return self

    def finish(self, picture: Tensor) -> Tensor:
        """The nearest picture that meets the goal."""
        return picture

    @abstractmethod
    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        """On one picture, before `finish`. `taken` is as in a `Step`."""


def weighted(costs: Sequence[tuple[Cost, float]], level: float, next_level: float) -> list[tuple[Cost, float]]:
    """From costs with their strengths, those that act in a step, with their shares of it."""
    return [(cost, weight) for cost, strength in costs if (weight := share(strength, level, next_level))]


def denoiser(costs: Sequence[tuple[Cost, float]], flow: Flow, level: float) -> Denoiser:
    asking = next((cost for cost, _ in costs if cost.asks), None)
    return flow if asking is None else lambda x: asking.estimate(flow, x, level)

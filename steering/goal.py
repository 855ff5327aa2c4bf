"""What a picture must satisfy, and the three ways in which that can steer: a constraint, a denoiser wrapper, a loss."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, cast

from torch import Tensor

from .run import Denoiser, Run
from .step import Move, Step


class Correction(NamedTuple):
    delta: Tensor
    """Δ, the change to D."""
    weight: Tensor
    """How much of each cell the constraint speaks for, 0 to 1. Those that overlap share the cell."""
    keep: Tensor
    """As in `Move`."""
    drawn: Tensor
    """How much of each cell the model is drawing, and so gets the second-order term."""


class Constraint(ABC):
    """Says outright how D should change, as DDNM's projection does."""

    @abstractmethod
    def correction(self, step: Step) -> Correction | None: ...

    def first_noise(self, noise: Tensor) -> Tensor:
        """What the run starts from, in place of the seed's noise."""
        return noise

    def known(self, sigma: float) -> Tensor | float:
        """How much of each cell must come out exactly, and so is closed to other goals."""
        return 0.0

    def settled(self, sigma: float) -> Tensor | None:
        """D, if whatever the model said at this sigma would be overruled."""
        return None


class DenoiserWrapper(ABC):
    """Changes what the model is asked."""

    @abstractmethod
    def denoise(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Tensor:
        """`arrival` is what led to this x, if it has not been asked about before."""


class Sample(NamedTuple):
    """One picture for a loss to score, shaped (1, 3, height, width)."""

    picture: Tensor
    mask: Tensor | None = None
    """Where the goal applies, at the picture's size."""
    item: int = 0
    dice: random.Random | None = None
    """For varying the view, so that the network cannot be fooled by one. None asks for the published, plain loss."""
    taken: Sequence[Tensor] = ()
    """The boxes of other subjects."""
    trace: Tensor | None = None
    """The last score's, if the subject has been found already."""


class Score(NamedTuple):
    value: Tensor
    boxes: Sequence[Tensor] = ()
    """Where its subject is: left, top, right, bottom."""
    trace: Tensor | None = None
    """Points, as x + iy, round all that it looked at. It is then shown only that part, until it loses the subject."""


class Loss(ABC):
    """A differentiable score of the picture. Lower is better."""

    name: str
    first_sigma = 1.0
    """Above this, there is nothing to judge yet."""
    composes = False
    """Whether it decides the picture's large shapes, which a network's own gradient says little about."""
    force = 1.0
    """Times the usual push."""
    searches = False
    """Whether most of its iterations go to trying other noises."""
    rank = 0
    """Those of lower rank take their places first."""
    origin = ""
    """Tells one reference from another."""
    sees_all = False
    """Whether it needs the whole picture even if it has a mask."""
    on_cpu = True
    """Whether it gets its pictures there. Apple's GPUs have no gradient for a crop or a resize."""

    @abstractmethod
    def __call__(self, sample: Sample) -> Score | None:
        """None if the picture shows nothing to judge."""

    @abstractmethod
    def describe(self, sample: Sample) -> str:
        """How well the picture does, in a user's terms."""

    def avoids(self, other: Loss) -> bool:
        """Whether it keeps out of the other's place. A face and a subject from one reference are one character."""
        return not self.origin or self.origin != other.origin or self.name == other.name

    def cropped(self, crop: Callable[[Tensor], Tensor]) -> Loss:
        """As `SoftGoal.cropped`, for a loss that has planes of its own."""
        return self

    def misses(self, sample: Sample) -> Tensor | None:
        """0 to 1 for each pixel. None leaves it to the gradient."""
        return None


class Verdict(NamedTuple):
    text: str
    misses: Tensor
    """0 to 1 for each pixel."""
    boxes: Sequence[Tensor] = ()
    shown: Tensor | None = None
    """A picture of the goal's own, to follow that of the misses."""


def selected[Batch: Tensor | None](values: Batch, items: Sequence[int]) -> Batch:
    """Of a batch that may be one to be broadcast."""
    return values if values is None or len(values) == 1 else cast(Batch, values[list(items)])


class Goal(ABC):
    """A hard goal: an immutable value, which the host caches. Each run starts a constraint from it."""

    name = "Restore"
    is_exact = False
    """Whether it knows pixels outright, and not through an operator."""

    @property
    def known(self) -> Tensor | None:
        """1 where `finish` puts the user's pixels back."""
        return None

    @abstractmethod
    def start(self, run: Run, latent: Tensor) -> Constraint:
        """`latent` is on the run's device. It is the goal's own picture if it fixes the size, else the sampler's."""

    def select(self, items: Sequence[int]) -> Self:
        """For those of its batch alone."""
        return self

    def finish(self, picture: Tensor) -> Tensor:
        """The nearest picture that meets the goal."""
        return picture

    def free(self, finished: Tensor) -> Tensor | None:
        """1 where the picture was free to change, if that was not everywhere."""
        return None if self.known is None else 1 - self.known

    @abstractmethod
    def reports(self, pictures: Tensor) -> list[Verdict]:
        """On the pictures that it concerns, from the first, before `finish`."""


class PictureGoal(Goal):
    """One that each picture of a batch meets or misses by itself."""

    def reports(self, pictures: Tensor) -> list[Verdict]:
        return [self.report(picture.clone(), item) for item, picture in enumerate(pictures.split(1))]

    @abstractmethod
    def report(self, picture: Tensor, item: int) -> Verdict: ...

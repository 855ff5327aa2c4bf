"""A soft goal: a differentiable score of the picture, with how hard, where and when it steers."""

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from .goal import Cost, Goal, Verdict
from .protocols import Run, Step


@dataclass
class Look:
    """One look at one picture, shaped (1, 3, height, width)."""

    picture: Tensor
    mask: Tensor | None = None
    """Where the goal applies, at the picture's size."""
    item: int = 0
    dice: random.Random | None = None
    """For varying the view, so that the network cannot be fooled by one. None asks for the published, plain cost."""
    taken: list[Tensor] = field(default_factory=list)
    """The boxes (left, top, right, bottom) that subjects have claimed in this picture."""


class Objective(ABC):
    name: str
    first_level = 1.0
    """Above this noise level, there is nothing to judge yet."""
    composes = False
    """Whether it decides the picture's large shapes, which a network's own gradient says little about."""
    anchored_rate: float | None = None
    """RectifID's learning rate, if that is its published algorithm. Otherwise it is FlowChef's Algorithm 1."""
    rank = 0
    """Those of lower rank claim their places first."""

    @property
    def networks(self) -> Sequence[object]:
        return ()

    @abstractmethod
    def loss(self, look: Look) -> Tensor | None:
        """None if the picture shows nothing to judge."""

    @abstractmethod
    def describe(self, look: Look) -> str:
        """How well the picture does, in a user's terms."""

    def misses(self, look: Look) -> Tensor:
        """0 to 1 for each pixel. By default, where the loss would change the picture most."""
        loss = self.loss(look)
        if loss is None:
            return torch.zeros_like(look.picture[:, :1])
        power = torch.autograd.grad(loss, look.picture)[0].square().mean(1, keepdim=True)
        coarse = F.adaptive_avg_pool2d(power, 16).sqrt()
        return F.interpolate(coarse / (coarse.max() + 1e-20), power.shape[-2:], mode="bilinear")


@dataclass(frozen=True)
class Wish(Goal):
    objective: Objective
    strength: float = 1.0
    iterations: int = 0
    """Model calls beyond the sampler's own."""
    window: tuple[float, float] = (0.0, 1.0)
    """As shares of sampling."""
    mask: Tensor | None = None

    @property
    def rank(self) -> tuple[int, ...]:
        return 2, self.mask is None, self.objective.rank

    @property
    def networks(self) -> Sequence[object]:
        return self.objective.networks

    @property
    def rounds(self) -> int:
        """Those of a goal that composes take two calls each."""
        return self.iterations // (1 + self.objective.composes)

    def start(self, run: Run, latent: Tensor) -> "WishCost":
        return WishCost(self, run, latent.device)

    def mask_for(self, size: torch.Size, device: torch.device) -> Tensor | None:
        return None if self.mask is None else F.interpolate(self.mask.to(device), size, mode="bilinear", antialias=True)

    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        mask = self.mask_for(picture.shape[-2:], picture.device)
        mask = None if mask is None else mask[item % len(mask), None]
        misses = self.objective.misses(Look(picture.clone().requires_grad_(), mask, item, None, list(taken))).detach()
        with torch.no_grad():
            text = self.objective.describe(Look(picture, mask, item, None, taken))
        return Verdict(f"{self.objective.name}: {text}", misses if mask is None else misses * mask)


class WishCost(Cost):
    needs_decoder = True

    def __init__(self, wish: Wish, run: Run, device: torch.device) -> None:
        self.wish, self.run = wish, run
        self.mask = wish.mask_for(run.codec.size, device)
        self.cells = 1.0 if self.mask is None else run.codec.cells(self.mask)
        self.top, self.bottom = (run.level_at(share) + 1e-4 for share in wish.window)
        self.looks = 0
        self.missing: dict[int, bool] = {}
        """Per item that was looked at, whether there has never been anything to judge."""

    def acts(self, level: float) -> bool:
        return self.bottom < level <= min(self.top, self.wish.objective.first_level + 1e-4)

    def total(self, pictures: Sequence[Tensor], taken: Mapping[int, list[Tensor]], first: int = 0) -> Tensor | None:
        """The sum of the losses of items `first` and up."""
        losses = []
        for item, picture in enumerate(pictures, first):
            mask = None if self.mask is None else self.mask[item % len(self.mask), None]
            dice = None if self.run.paper else random.Random(f"{self.run.seed} {self.looks}")
            loss = self.wish.objective.loss(Look(picture.clamp(0, 1), mask, item, dice, taken[item]))
            self.missing[item] = loss is None and self.missing.get(item, True)
            losses += [] if loss is None else [loss.sum()]
        return torch.stack(losses).sum() if losses else None

    def loss(self, step: Step, through_decoder: bool) -> Tensor | None:
        if not through_decoder:
            raise ValueError(f"{self.wish.objective.name} is judged in pixels. Set cost_space to auto.")
        if not self.bottom < step.level <= self.top:
            return None
        total = self.total(step.picture.split(1), step.taken)
        return None if total is None else self.wish.strength * total

    def close(self) -> None:
        for item in (item for item, missing in self.missing.items() if missing):
            name = self.wish.objective.name
            logging.warning("FlowChef: %s found nothing to steer in picture %d, and left it alone.", name, item + 1)

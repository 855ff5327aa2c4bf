"""A soft goal: a loss, with how hard, where and when it steers."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .goal import Loss, Sample, Score, Verdict
from .run import Run


@dataclass(frozen=True)
class SoftGoal:
    loss: Loss
    strength: float = 1.0
    iterations: int = 0
    """Model calls beyond the sampler's own."""
    window: tuple[float, float] = (0.0, 1.0)
    """As shares of sampling."""
    mask: Tensor | None = None

    def mask_for(self, size: torch.Size, device: torch.device) -> Tensor | None:
        return None if self.mask is None else F.interpolate(self.mask.to(device), size, mode="bilinear", antialias=True)

    def report(self, picture: Tensor, item: int, taken: Sequence[Tensor]) -> Verdict:
        mask = self.mask_for(picture.shape[-2:], picture.device)
        mask = None if mask is None else mask[item % len(mask), None]
        sample = Sample(picture.clone().requires_grad_(), mask, item, None, taken)
        score = self.loss(sample)
        with torch.no_grad():
            text, misses = f"{self.loss.name}: {self.loss.describe(sample)}", self.loss.misses(sample)
        if score is None:
            return Verdict(text, torch.zeros_like(picture[:, :1]))
        if misses is None:  # where the loss would change the picture most
            power = torch.autograd.grad(score.value, sample.picture)[0].square().mean(1, keepdim=True)
            coarse = F.adaptive_avg_pool2d(power, 16).sqrt()
            misses = F.interpolate(coarse / (coarse.max() + 1e-20), power.shape[-2:], mode="bilinear")
        return Verdict(text, misses if mask is None else misses * mask, score.boxes)


class RunningLoss:
    """A soft goal during one run."""

    def __init__(self, goal: SoftGoal, run: Run, device: torch.device) -> None:
        self.goal, self.mask = goal, goal.mask_for(run.codec.size, device)
        self.cells = 1.0 if self.mask is None else run.codec.cells(self.mask)
        self.top, self.bottom = (run.sigma_at(share) + 1e-4 for share in goal.window)
        self.missing: dict[int, bool] = {}
        """Per item that was scored, whether there has never been anything to judge."""

    def acts(self, sigma: float) -> bool:
        return self.bottom < sigma <= min(self.top, self.goal.loss.first_sigma + 1e-4)

    def score(self, picture: Tensor, item: int, dice: random.Random | None, taken: Sequence[Tensor]) -> Score | None:
        mask = None if self.mask is None else self.mask[item % len(self.mask), None]
        score = self.goal.loss(Sample(picture.clamp(0, 1), mask, item, dice, taken))
        self.missing[item] = score is None and self.missing.get(item, True)
        return score

    def warn(self) -> None:
        for item in (item for item, missing in self.missing.items() if missing):
            name = self.goal.loss.name
            logging.warning("FlowChef: %s found nothing to steer in picture %d, and left it alone.", name, item + 1)

"""A soft goal: a loss, with how hard, where and when it steers."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from .goal import Loss, Sample, Score, Verdict, selected
from .run import Run

SEARCH_GAP, SETTLED = 0.2, 0.5  # in sigma
Taken = list[tuple[Loss, Tensor]]
"""The boxes of the subjects that have been placed."""


@dataclass(frozen=True)
class SoftGoal:
    loss: Loss
    strength: float = 1.0
    iterations: int = 0
    """Model calls beyond the sampler's own."""
    window: tuple[float, float] = (0.0, 1.0)
    """As shares of the steps that run."""
    mask: Tensor | None = None
    items: Sequence[int] = ()
    """Those of the batch that it was made for, if only some are sampled."""

    @property
    def name(self) -> str:
        return self.loss.name

    def select(self, items: Sequence[int]) -> SoftGoal:
        own = [self.items[item] for item in items] if self.items else items
        return replace(self, mask=selected(self.mask, items), items=own)

    def cropped(self, crop: Callable[[Tensor], Tensor]) -> SoftGoal:
        """`crop` gives what each item shows of planes that cover the whole picture."""
        return replace(self, loss=self.loss.cropped(crop), mask=None if self.mask is None else crop(self.mask))

    def sample(self, picture: Tensor, mask: Tensor | None, place: int) -> Sample:
        picture = picture.cpu() if self.loss.on_cpu else picture
        own = None if mask is None else mask[place % len(mask), None]
        return Sample(picture, own, self.items[place] if self.items else place)

    def mask_for(self, size: torch.Size) -> Tensor | None:
        return None if self.mask is None else F.interpolate(self.mask, size, mode="bilinear", antialias=True)

    def avoided(self, taken: Taken) -> list[Tensor]:
        return [box for other, box in taken if self.loss.avoids(other)]

    def reports(self, pictures: Tensor, taken: Sequence[Taken]) -> list[Verdict]:
        """Adds its own boxes to each picture's `taken`."""
        verdicts = [self.report(picture, item, taken[item]) for item, picture in enumerate(pictures.split(1))]
        for places, verdict in zip(taken, verdicts, strict=True):
            places.extend((self.loss, box) for box in verdict.boxes)
        return verdicts

    def report(self, picture: Tensor, item: int, taken: Taken) -> Verdict:
        mask = self.mask_for(picture.shape[-2:])
        sample = self.sample(picture.clone().requires_grad_(), mask, item)._replace(taken=self.avoided(taken))
        if sample.mask is not None and not sample.mask.any():
            return Verdict(f"{self.name} did not act: its mask is empty here.", sample.mask)
        score = self.loss(sample)
        with torch.no_grad():
            text, misses = f"{self.loss.name}: {self.loss.describe(sample)}", self.loss.misses(sample)
        if score is None:
            return Verdict(text, torch.zeros_like(picture[:, :1]))
        if misses is None:  # where the loss would change the picture most
            power = torch.autograd.grad(score.value, sample.picture)[0].square().mean(1, keepdim=True)
            coarse = F.adaptive_avg_pool2d(power.cpu(), 16).sqrt()
            misses = F.interpolate(coarse / (coarse.max() + 1e-20), power.shape[-2:], mode="bilinear")
        return Verdict(text, misses if sample.mask is None else misses * sample.mask, score.boxes)


class RunningLoss:
    """A soft goal during one run."""

    def __init__(self, goal: SoftGoal, run: Run, device: torch.device) -> None:
        self.goal, self.mask = goal, goal.mask_for(run.codec.size)
        self.cells = 1.0 if self.mask is None else run.codec.cells(self.mask).to(device)
        steps, (start, end) = len(run.sigmas) - 1, goal.window
        inside = [place for place in range(steps) if start - 1e-6 <= place / steps < end - 1e-6]
        inside = inside or [min(int(start * steps), steps - 1)]  # a window within one step gets that step
        self.top, self.bottom = run.sigmas[inside[0]] + 1e-5, run.sigmas[inside[-1] + 1] + 1e-5
        # However noisy the steps are, it waits for no more than half of them.
        self.first = max(goal.loss.first_sigma + 1e-4, run.sigmas[inside[(len(inside) - 1) // 2]] + 1e-5)
        self.missing: dict[int, bool] = {}
        """Per item that was scored, whether there has never been anything to judge."""
        self.traces: dict[int, Tensor | None] = {}
        self.searched = 1.0

    def acts(self, sigma: float) -> bool:
        return self.bottom < sigma <= min(self.top, self.first)

    def begin(self, sigma: float) -> None:
        """While a picture takes shape, a better place for the subject may appear."""
        if not self.traces or (sigma > SETTLED and self.searched - sigma > SEARCH_GAP):
            self.traces, self.searched = {}, sigma

    def needs(self, item: int) -> Tensor | None:
        """Points round the part of the picture that it will look at. None is all of it."""
        if (trace := self.traces.get(item)) is not None or self.mask is None or self.goal.loss.sees_all:
            return trace
        rows, columns = (self.mask[item % len(self.mask), 0].any(axis).nonzero().float() for axis in (1, 0))
        if not len(rows):
            return None
        corners = torch.complex(columns[[0, -1], 0], rows[[0, -1], 0])
        return corners.mean() + 2 * (corners - corners.mean())

    def mask_at(self, corner: complex, part: Tensor) -> Tensor | None:
        top, left, (height, width) = int(corner.imag), int(corner.real), part.shape[2:]
        return None if self.mask is None else self.mask[..., top : top + height, left : left + width]

    def score(
        self, picture: Tensor, item: int, dice: random.Random | None, taken: Sequence[Tensor], corner: complex = 0j
    ) -> Score | None:
        """`picture` is the part that begins at that corner. Boxes are the whole picture's."""
        shift, trace = torch.tensor([corner.real, corner.imag] * 2), self.traces.get(item)
        sample = self.goal.sample(picture.clamp(0, 1), self.mask_at(corner, picture), item)._replace(
            dice=dice, taken=[box - shift for box in taken], trace=None if trace is None else trace - corner
        )
        if sample.mask is not None and not sample.mask.any():
            return None
        score = self.goal.loss(sample)
        self.missing[item] = score is None and self.missing.get(item, True)
        self.traces[item] = None if score is None or score.trace is None else score.trace + corner
        return score and Score(score.value, [box + shift for box in score.boxes])

    def warn(self) -> None:
        for item in (item for item, missing in self.missing.items() if missing):
            name = self.goal.loss.name
            logging.warning("FlowChef: %s found nothing to steer in picture %d, and left it alone.", name, item + 1)

"""How losses steer, with no gradient through the flow model.

A push moves x along the gradient at D, as in FlowChef, and the model's next call makes of it what looks like a picture.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .run import Run
from .slopes import Slopes
from .soft import RunningLoss
from .step import Step


class Pushes:
    def __init__(self, losses: Sequence[RunningLoss], run: Run, searched: int = 0) -> None:
        """`searched` iterations have gone to trying other noises."""
        self.losses, self.run, self.slopes = losses, run, Slopes(run)
        self.directions: dict[RunningLoss, Tensor] = {}
        self.sigmas = [sigma for sigma in run.sigmas[:-1] if self.act(sigma)]
        if all(each.goal.loss.composes for each in losses):
            self.sigmas = [sigma for sigma in self.sigmas if sigma > run.settings.shapes_until] or self.sigmas
        self.recurrences = max(_recurrences(each, searched) for each in losses) if self.sigmas else 0
        if any(not any(map(each.acts, run.sigmas[:-2])) for each in losses):  # the last step has no push of its own
            self.sigmas, self.recurrences = sorted({*self.sigmas, run.sigmas[-2]}), max(1, self.recurrences)

    def act(self, sigma: float) -> bool:
        return any(each.acts(sigma) for each in self.losses)

    def recurrences_by(self, sigma: float) -> int:
        """How many are due by then. They are spread over the schedule's own sigmas, which distilled models need."""
        if not any(math.isclose(each, sigma, rel_tol=1e-5) for each in self.sigmas):
            return 0
        return self.recurrences * sum(each >= sigma * (1 - 1e-5) for each in self.sigmas) // len(self.sigmas)

    def __call__(self, step: Step) -> tuple[Step, Tensor, Tensor]:
        """The step, with its picture if all of that was decoded; δ; and how much each cell takes part in it."""
        shift, support = torch.zeros_like(step.denoised), torch.zeros_like(step.denoised[:, :1])
        settings, losses = self.run.settings, [each for each in self.losses if each.acts(step.sigma)]
        step, slopes = self.slopes(step, losses)
        for each, slope in zip(losses, slopes, strict=True):
            gradient, size = step.free * slope, settings.push * each.goal.loss.force
            if each.goal.loss.composes and _recurrences(each) and step.denoiser and step.x is not None:
                # A denoiser's Jacobian is nearly symmetric, so one more call stands in for a backward pass.
                nudged = step.denoiser(step.x + step.sigma * (settings.probe * _normalised(gradient)[0]))
                gradient = step.free * _tempered(nudged - step.denoised, step.denoised, settings.probed_tint)
                size *= settings.probed_push
            carried = settings.momentum * self.directions.get(each, 0) * (gradient != 0).any(1, keepdim=True)
            self.directions[each] = _normalised(gradient)[0] + carried
            direction, where = _normalised(self.directions[each])
            size *= math.sqrt(step.sigma / settings.usual_sigma)
            pushes = self.recurrences + sum(map(each.acts, self.run.sigmas[:-1]))
            size *= min(settings.most_push, math.sqrt(settings.usual_pushes / max(pushes, 1)))
            shift -= size * each.goal.strength * each.cells * direction
            support += min(1, each.goal.strength) * each.cells * where
        return step, shift / support.clamp(min=1).sqrt(), support.clamp(max=1)


def _recurrences(loss: RunningLoss, searched: int = 0) -> int:
    """Those of a loss that composes take two calls each."""
    return max(0, loss.goal.iterations - searched * loss.goal.loss.searches) // (1 + loss.goal.loss.composes)


def _normalised(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Scaled to an RMS of 1 where it acts, however small that place is; and the place, 0 to 1."""
    gradient = gradient / (gradient.abs().amax((1, 2, 3), keepdim=True) + 1e-30)
    power = F.avg_pool2d(gradient.square().mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
    usual = power.square().sum((2, 3), keepdim=True) / (power.sum((2, 3), keepdim=True) + 1e-30) + 1e-30
    return gradient / usual.sqrt(), (3 * power / usual).clamp(max=1)


def _tempered(answer: Tensor, denoised: Tensor, tint: float) -> Tensor:
    """A model answers a probe most in overall colour and contrast, which would run away."""
    shape = F.normalize((denoised - denoised.mean((2, 3), keepdim=True)).flatten(1)).view_as(denoised)
    contrast = (answer * shape).sum((1, 2, 3), keepdim=True)
    return answer - (1 - tint) * answer.mean((2, 3), keepdim=True) - contrast * shape

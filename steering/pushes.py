"""How losses steer, with no gradient through the flow model.

A push moves x along the gradient at D, as in FlowChef, and the model's next call makes of it what looks like a picture.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .run import Run
from .soft import RunningLoss
from .step import Step


class Pushes:
    def __init__(self, losses: Sequence[RunningLoss], run: Run) -> None:
        self.losses, self.run = losses, run
        self.counts: Counter[RunningLoss] = Counter()
        self.sigmas = [sigma for sigma in run.sigmas[:-1] if self.act(sigma)]
        if all(each.goal.loss.composes for each in losses):
            self.sigmas = [sigma for sigma in self.sigmas if sigma > run.settings.shapes_until] or self.sigmas
        self.recurrences = max(map(_recurrences, losses)) if self.sigmas else 0
        if any(not any(map(each.acts, run.sigmas[:-2])) for each in losses):  # the last step has no push of its own
            self.sigmas, self.recurrences = sorted({*self.sigmas, run.sigmas[-2]}), max(1, self.recurrences)

    def act(self, sigma: float) -> bool:
        return any(each.acts(sigma) for each in self.losses)

    def recurrences_by(self, sigma: float) -> int:
        """How many are due by then. They are spread over the schedule's own sigmas, which distilled models need."""
        if not any(math.isclose(each, sigma, rel_tol=1e-5) for each in self.sigmas):
            return 0
        return self.recurrences * sum(each >= sigma * (1 - 1e-5) for each in self.sigmas) // len(self.sigmas)

    def __call__(self, step: Step, pull_back: Callable[[Tensor], Tensor], free: Tensor) -> tuple[Tensor, Tensor]:
        """δ, and how much each cell takes part in it. `pull_back` is the adjoint of the decoder at D."""
        shift, support, settings = (
            torch.zeros_like(step.denoised),
            torch.zeros_like(step.denoised[:, :1]),
            self.run.settings,
        )
        taken: list[list[Tensor]] = [[] for _ in step.denoised]
        for each in (each for each in self.losses if each.acts(step.sigma)):
            gradient, size = free * pull_back(self._gradient(each, step, taken)), settings.push
            if each.goal.loss.composes and _recurrences(each) and step.denoiser and step.x is not None:
                # A denoiser's Jacobian is nearly symmetric, so one more call stands in for a backward pass.
                nudged = step.denoiser(step.x + step.sigma * (settings.probe * _normalised(gradient)[0]))
                gradient = free * _tempered(nudged - step.denoised, step.denoised, settings.probed_tint)
                size *= settings.probed_push
            direction, where = _normalised(gradient)
            pushes = self.recurrences + sum(map(each.acts, self.run.sigmas[:-1]))
            size *= min(settings.most_push, math.sqrt(settings.usual_pushes / max(pushes, 1)))
            shift -= size * each.goal.strength * each.cells * direction
            support += min(1, each.goal.strength) * each.cells * where
        return shift / support.clamp(min=1).sqrt(), support.clamp(max=1)

    def _gradient(self, loss: RunningLoss, step: Step, taken: list[list[Tensor]]) -> Tensor:
        assert step.decoded is not None
        gradient, name = torch.zeros_like(step.decoded), loss.goal.loss.name
        self.counts[loss] += 1
        for item, picture in enumerate(step.decoded.split(1)):  # one at a time, so that memory does not grow
            with self.run.gradients():
                leaf, dice = picture.clone().requires_grad_(), random.Random(f"{self.run.seed} {self.counts[loss]}")
                if (score := loss.score(leaf, item, dice, tuple(taken[item]))) is None:
                    continue
                if not score.value.requires_grad:
                    raise ValueError(
                        f"The loss of {name} has no gradient. It must be computed from the picture in torch."
                    )
                (found,) = torch.autograd.grad(score.value.sum(), leaf)
            gradient[item] = found[0] / (found.abs().max() + 1e-30)  # a half-precision VAE would underflow
            taken[item] += score.boxes
        if not gradient.isfinite().all():
            raise ValueError(f"The gradient of {name} is NaN or infinite.")
        return gradient if loss.mask is None else gradient * (loss.mask > 0).to(gradient.device)


def _recurrences(loss: RunningLoss) -> int:
    """Those of a loss that composes take two calls each."""
    return loss.goal.iterations // (1 + loss.goal.loss.composes)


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

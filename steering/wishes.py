"""How soft goals steer, with no gradient through the flow model.

A push moves x along the gradient at D, and the model's next call makes of it what looks like a picture. An iteration
is a step that stays at its noise level: it pushes, renews some of the noise where it pushed, and asks again. The rest
of the noise is the seed's, which anchors the pose and the surroundings.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .protocols import Move, Run, Step
from .wish import WishCost

PUSH, USUAL_PUSHES, MOST = 0.09, 20, 2.0  # the RMS of one push out of 20, where it acts; fewer are up to twice that
RENEWED = 0.4  # of the noise, by an iteration
PROBE, PROBED_PUSH = 0.1, 0.7  # the RMS of a probe, against the noise's; and its push, of which none is wasted
TINT = 0.25  # what is kept of the mean of a probe's answer


class Wishes:
    def __init__(self, costs: Sequence[WishCost], run: Run) -> None:
        self.costs, self.run = costs, run
        self.levels = [level for level in run.schedule[:-1] if any(cost.acts(level) for cost in costs)]
        if all(cost.wish.objective.composes for cost in costs):
            self.levels = [level for level in self.levels if level > 0.5] or self.levels  # shapes are settled by then
        self.iterations = max((cost.wish.rounds for cost in costs), default=0) if self.levels else 0
        self.done = 0
        self.respond: Callable[[Tensor], Tensor] | None = None
        """How D changes when the noise in the present state is nudged."""

    def due(self, level: float) -> int:
        """The iterations to do now. They are spread over the schedule's own levels, which distilled models need."""
        reached = sum(each >= level * (1 - 1e-5) for each in self.levels)
        is_scheduled = any(math.isclose(each, level, rel_tol=1e-5) for each in self.levels)
        return self.iterations * reached // len(self.levels) - self.done if is_scheduled else 0

    def iterate(self, step: Step, free: Tensor) -> Move:
        self.done += 1
        shift, support = self._push(step, free)
        return Move(shift, (1 - (RENEWED * support) ** 2).sqrt())

    def push(self, step: Step, free: Tensor) -> Tensor | float:
        """The last step gets none: no model call would follow to tell a likeness from a trick on the network."""
        if step.next_level == 0 or not any(cost.acts(step.level) for cost in self.costs):
            return 0.0
        above = min((level for level in self.run.schedule if level >= step.level * (1 - 1e-5)), default=step.level)
        part = min(1.0, (step.level - step.next_level) / (above - self.run.next_level(above)))  # samplers with stages
        return part * self._push(step, free)[0]

    def _push(self, step: Step, free: Tensor) -> tuple[Tensor, Tensor]:
        """The shift, and how much each cell takes part in it."""
        picture, pull_back = step.codec.linearised(step.estimate)
        step.picture = picture.clamp(0, 1)
        shift, support = torch.zeros_like(step.estimate), torch.zeros_like(step.estimate[:, :1])
        for cost in (cost for cost in self.costs if cost.acts(step.level)):
            gradient, size = free * pull_back(self._gradient(cost, picture, step)), PUSH
            if cost.wish.objective.composes and cost.wish.rounds and self.respond:
                # A denoiser's Jacobian is nearly symmetric, so one more call stands in for a backward pass.
                answer = self.respond(PROBE * _normalised(gradient)[0])
                gradient, size = free * _tempered(answer, step.estimate), PROBED_PUSH * PUSH
            direction, where = _normalised(gradient)
            pushes = self.iterations + sum(map(cost.acts, self.run.schedule[:-1]))
            size *= min(MOST, math.sqrt(USUAL_PUSHES / max(pushes, 1)))
            shift -= size * cost.wish.strength * cost.cells * direction
            support += min(1, cost.wish.strength) * cost.cells * where
        return shift / support.clamp(min=1).sqrt(), support.clamp(max=1)

    def _gradient(self, cost: WishCost, pictures: Tensor, step: Step) -> Tensor:
        gradient, name = torch.zeros_like(pictures), cost.wish.objective.name
        cost.looks += 1
        for item, picture in enumerate(pictures.split(1)):  # one at a time, so that memory does not grow with the batch
            with self.run.gradients():
                leaf = picture.clone().requires_grad_()
                loss = cost.total([leaf], step.taken, item)
                if loss is not None and not loss.requires_grad:
                    raise ValueError(
                        f"The loss of {name} has no gradient. It must be computed from the picture in torch."
                    )
                found = None if loss is None else torch.autograd.grad(loss, leaf)[0]
            if found is not None:
                gradient[item] = found[0] / (found.abs().max() + 1e-30)  # a half-precision VAE would underflow
        if not gradient.isfinite().all():
            raise ValueError(f"The gradient of {name} is NaN or infinite.")
        return gradient if cost.mask is None else gradient * (cost.mask > 0)


def _normalised(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Scaled to an RMS of 1 where it acts, however small that place is; and the place, 0 to 1."""
    gradient = gradient / (gradient.abs().amax((1, 2, 3), keepdim=True) + 1e-30)
    power = F.avg_pool2d(gradient.square().mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
    usual = power.square().sum((2, 3), keepdim=True) / (power.sum((2, 3), keepdim=True) + 1e-30) + 1e-30
    return gradient / usual.sqrt(), (3 * power / usual).clamp(max=1)


def _tempered(answer: Tensor, estimate: Tensor) -> Tensor:
    """A model answers a probe most in overall colour and contrast, which would run away."""
    shape = F.normalize((estimate - estimate.mean((2, 3), keepdim=True)).flatten(1)).view_as(estimate)
    contrast = (answer * shape).sum((1, 2, 3), keepdim=True)
    return answer - (1 - TINT) * answer.mean((2, 3), keepdim=True) - contrast * shape

"""The default method. Constraints correct D outright, and losses push. There is no learning rate."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .goal import Constraint, DenoiserWrapper
from .pushes import Pushes
from .run import Denoiser, Run
from .search import Search
from .soft import RunningLoss, SoftGoal
from .step import Move, Step, noise_in
from .trajectory import Aim


class DefaultMethod:
    def __init__(self, aims: Sequence[Aim], run: Run) -> None:
        self.run, self.is_shared = run, len(aims) > 1
        self.constraints = [
            (goal.start(run, y), strength) for goal, y, strength in aims if not isinstance(goal, SoftGoal)
        ]
        self.losses: Sequence[RunningLoss] = [
            RunningLoss(goal, run, y.device) for goal, y, _ in aims if isinstance(goal, SoftGoal)
        ]
        self.search = Search(() if self.constraints else self.losses, run)  # its sketches would not heed a constraint
        self.pushes, self.recurred = Pushes(self.losses, run, self.search.calls), 0
        self.iterations, self.has_begun = self.pushes.recurrences + self.search.calls, False
        self.before: tuple[float, Tensor] | None = None
        """The last step's sigma and corrected D."""

    def evaluate(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Step:
        """With self-recurrence: steps that stay at their sigma, push, renew some noise there, and ask again."""
        if not self.has_begun:
            x, self.has_begun = self._first(denoiser, x, sigma), True
        step = self._ask(denoiser, x, sigma, arrival)
        while self.recurred < self.pushes.recurrences_by(sigma):
            step, shift, support = self.pushes(self._with_free(step))
            if not support.any():  # there is nothing to judge yet, so the calls are kept for later
                break
            self.recurred += 1
            move = Move(shift, (1 - (self.run.settings.recurrence_eta * support) ** 2).sqrt())
            fresh = self.run.fresh_noise(x, sigma, 1000 + self.recurred)
            x = move.to(sigma, step.denoised, noise_in(x, step.denoised, sigma), fresh)
            step = self._ask(denoiser, x, sigma, (step, move))
            self.run.tick(step.denoised)
        return step

    def move(self, step: Step) -> Move:
        push: Tensor | float = 0.0
        step = self._with_free(step)
        # The last step gets no push: no model call would follow to tell a likeness from a trick on the network.
        if step.next_sigma > 0 and self.pushes.act(step.sigma):
            above = min((sigma for sigma in self.run.sigmas if sigma >= step.sigma * (1 - 1e-5)), default=step.sigma)
            part = min(1.0, (step.sigma - step.next_sigma) / (above - self.run.next_sigma(above)))  # a sampler's stage
            step, shift, _ = self.pushes(step)
            push = part * shift
        delta, total = torch.zeros_like(step.denoised), step.denoised.new_zeros(())
        keep, drawn = step.denoised.new_ones(()), None
        for constraint, weight in self._acting(step.sigma, step.next_sigma):
            if correction := constraint.correction(step):
                delta = delta + weight * correction.delta
                total = total + weight * correction.weight
                keep = torch.minimum(keep, 1 - weight * (1 - correction.keep))
                drawn = weight * correction.drawn if drawn is None else drawn.minimum(weight * correction.drawn)
        delta = delta / total.clamp(min=1)
        before, self.before = self.before, (step.sigma, step.denoised + delta)
        # The second-order term extrapolates D's last change, and would magnify what the pushes have done.
        if drawn is not None and before and before[0] > step.sigma and not self.pushes.act(step.sigma):
            push = push + drawn * step.second_order(keep, before[0]) * (self.before[1] - before[1])
        return Move(push + (1 - step.next_sigma) * delta, keep)

    def _first(self, denoiser: Denoiser, x: Tensor, sigma: float) -> Tensor:
        if (noise := self.run.noise) is not None:
            for each, _ in self._acting(sigma, self.run.next_sigma(sigma)):
                x = x + sigma * self.run.free * (each.first_noise(noise) - noise)
        return self.search(denoiser, x) if self.search.count else x

    def _acting(self, sigma: float, next_sigma: float) -> list[tuple[Constraint, float]]:
        """Each with its share of that step."""
        shares = ((each, self.run.share(0, strength, sigma, next_sigma)) for each, strength in self.constraints)
        return [(each, weight) for each, weight in shares if weight]

    def _ask(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Step:
        for each, _ in self._acting(sigma, self.run.next_sigma(sigma)):
            if not self.is_shared and (settled := each.settled(sigma)) is not None and denoiser.may_skip:
                return Step(sigma, sigma, settled.expand_as(x).clone(), self.run.codec, x)
            if isinstance(each, DenoiserWrapper):
                return Step(
                    sigma, sigma, each.denoise(denoiser, x, sigma, arrival), self.run.codec, x, is_shared=self.is_shared
                )
        return Step(sigma, sigma, denoiser(x), self.run.codec, x, denoiser, is_shared=self.is_shared)

    def _with_free(self, step: Step) -> Step:
        free = self.run.free * torch.ones_like(step.denoised[:, :1])
        for constraint, _ in self._acting(step.sigma, self.run.next_sigma(step.sigma)):
            free = free * (1 - constraint.known(step.sigma))
        return replace(step, free=free)

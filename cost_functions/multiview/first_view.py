"""A goal for one picture, as the first of a turntable's views."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...steering.goal import Constraint, Correction, Goal, Verdict
from ...steering.run import Run
from ...steering.step import Step


def _first(values: Tensor, count: int, rest: float) -> Tensor:
    """`values` for the first item of that many, and `rest` for the others."""
    return values.where(torch.arange(count, device=values.device)[:, None, None, None] == 0, rest)


@dataclass(frozen=True)
class FirstView(Goal):
    goal: Goal
    count: int

    @property
    def known(self) -> Tensor | None:
        return None if self.goal.known is None else _first(self.goal.known, self.count, 0)

    def start(self, run: Run, latent: Tensor) -> Constraint:
        return FirstViewConstraint(self, self.goal.start(run, latent), latent.device)

    def finish(self, picture: Tensor) -> Tensor:
        return torch.cat([self.goal.finish(picture[:1]), picture[1:]])

    def reports(self, pictures: Tensor) -> list[Verdict]:
        return self.goal.reports(pictures[:1])


@dataclass
class FirstViewConstraint(Constraint):
    view: FirstView
    constraint: Constraint
    device: torch.device

    def known(self, sigma: float) -> Tensor:
        own = self.constraint.known(sigma) if self.view.goal.is_exact else 1.0
        return _first(torch.as_tensor(own, device=self.device), self.view.count, 0)

    def correction(self, step: Step) -> Correction | None:
        own = self.constraint.correction(Step(step.sigma, step.next_sigma, step.denoised[:1], step.codec))
        idle = 0, 0, 1, 0
        return own and Correction(*(_first(each, self.view.count, rest) for each, rest in zip(own, idle, strict=True)))

"""FlowChef's Algorithm 1, and Algorithm 2, which back-propagates through the model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..goal import DenoiserWrapper, Score
from ..run import Denoiser, Run
from ..soft import RunningLoss
from ..step import Move, Step
from .presets import TABLE_8, Column, Recipe

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"Adam": torch.optim.Adam, "SGD": torch.optim.SGD}


@dataclass(frozen=True)
class PaperSettings:
    recipe: Recipe
    inner_steps: int = 1
    last_step: int = 10000
    through_decoder: bool | None = None
    """None leaves it to each cost."""
    backpropagate: bool = False
    preset: str = "custom"
    edits: Mapping[str, Mapping[str, Column]] = field(default_factory=lambda: TABLE_8)


class Cost(NamedTuple):
    """One term of equation 1."""

    of: Callable[[Step, bool, Sequence[Sequence[Tensor]]], Sequence[Score | None]]
    """From a step, whether to go through the decoder, and each item's boxes so far, to each item's score."""
    strength: float
    needs_decoder: bool
    recipe: Recipe | None = None
    wrapper: DenoiserWrapper | None = None


def total(scores: Sequence[Score | None]) -> Tensor | None:
    values = [score.value.sum().cpu() for score in scores if score]
    return torch.stack(values).sum() if values else None


def wrapped(costs: Sequence[Cost], denoiser: Denoiser, sigma: float) -> Callable[[Tensor], Tensor]:
    wrapper = next((cost.wrapper for cost in costs if cost.wrapper), None)
    return partial(wrapper.denoise, denoiser, sigma=sigma, arrival=None) if wrapper else denoiser


@dataclass
class FlowChef:
    costs: Sequence[Cost]
    run: Run
    settings: PaperSettings
    losses: Sequence[RunningLoss] = ()
    iterations: int = 0

    def evaluate(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: object) -> Step:
        next_sigma = self.run.next_sigma(sigma)
        denoise = wrapped([cost for cost, _ in self._acting(sigma, next_sigma)], denoiser, sigma)
        if self.settings.backpropagate:
            x = self._descend(x, denoise, sigma, next_sigma)
        return Step(sigma, sigma, denoise(x), self.run.codec, x)

    def move(self, step: Step) -> Move:
        # With the velocity frozen, D moves exactly as x does.
        moved = step.denoised
        if not self.settings.backpropagate:
            moved = self._descend(moved, lambda denoised: denoised, step.sigma, step.next_sigma)
        return Move(moved - step.denoised, moved.new_ones(()))

    def _acting(self, sigma: float, next_sigma: float) -> Iterator[tuple[Cost, float]]:
        if self.run.steps_above(sigma) < self.settings.last_step:
            shares = ((cost, self.run.share(0, cost.strength, sigma, next_sigma)) for cost in self.costs)
            yield from ((cost, weight) for cost, weight in shares if weight)

    def _descend(self, x: Tensor, denoise: Callable[[Tensor], Tensor], sigma: float, next_sigma: float) -> Tensor:
        for cost, weight in self._acting(sigma, next_sigma):
            recipe = (cost.recipe or self.settings.recipe).carried_to(x[0].numel(), len(self.run.sigmas) - 1)
            in_pixels = cost.needs_decoder if self.settings.through_decoder is None else self.settings.through_decoder
            scale = weight * (recipe.pixel_scale if in_pixels else recipe.latent_scale)
            with self.run.gradients():
                x = x.clone().requires_grad_()
                optimiser = OPTIMISERS[recipe.optimiser]([x], lr=recipe.learning_rate)
                for _ in range(recipe.inner_steps * self.settings.inner_steps):
                    step = Step(sigma, next_sigma, denoise(x), self.run.codec)
                    if (loss := total(cost.of(step, in_pixels, [()] * len(x)))) is not None:
                        (x.grad,) = torch.autograd.grad(scale * loss, x)
                        optimiser.step()
            x = x.detach()
        return x

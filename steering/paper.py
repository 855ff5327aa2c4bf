"""FlowChef as published: Algorithms 1 and 3, and Algorithm 2's variant that back-propagates through the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .goal import Cost, denoiser, weighted
from .protocols import Denoiser, Flow, Move, Run, Step
from .recipe import Recipe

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


@dataclass
class Paper:
    costs: Sequence[tuple[Cost, float]]
    """Each with its strength."""
    run: Run
    settings: PaperSettings
    iterations: int = 0

    def evaluate(self, flow: Flow, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        next_level = self.run.next_level(level)
        denoise = denoiser(self._steering(level, next_level), flow, level)
        if self.settings.backpropagate:
            x = self._descend(x, denoise, level, next_level)
        return x, denoise(x)

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move:
        # With the velocity frozen, D moves exactly as x does.
        moved = estimate if self.settings.backpropagate else self._descend(estimate, lambda d: d, level, next_level)
        return Move(moved - estimate, estimate.new_ones(()))

    def _steering(self, level: float, next_level: float) -> list[tuple[Cost, float]]:
        over = sum(s > level for s in self.run.schedule) >= self.settings.last_step
        return [] if over else weighted(self.costs, level, next_level)

    def _descend(self, x: Tensor, to_estimate: Denoiser, level: float, next_level: float) -> Tensor:
        for cost, weight in self._steering(level, next_level):
            recipe = (cost.recipe or self.settings.recipe).carried_to(x[0].numel(), len(self.run.schedule) - 1)
            in_pixels = cost.needs_decoder if self.settings.through_decoder is None else self.settings.through_decoder
            scale = weight * (recipe.pixel_scale if in_pixels else recipe.latent_scale)
            with self.run.gradients():
                x = x.clone().requires_grad_()
                optimiser = OPTIMISERS[recipe.optimiser]([x], lr=recipe.learning_rate)
                for _ in range(recipe.inner_steps * self.settings.inner_steps):
                    loss = cost.loss(Step(level, next_level, to_estimate(x), self.run.codec), in_pixels)
                    if loss is not None:
                        (x.grad,) = torch.autograd.grad(scale * loss.sum(), x)
                        optimiser.step()
            x = x.detach()
        return x

"""FlowChef as published: Algorithm 1, and Algorithm 2's variant that back-propagates through the model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .protocols import Codec, Cost, Denoiser, Move, share

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {"Adam": torch.optim.Adam, "SGD": torch.optim.SGD}


@dataclass(frozen=True)
class Recipe:
    """An optimiser for the mean squared error, times `latent_scale` or `pixel_scale`."""

    optimiser: str
    learning_rate: float
    latent_scale: float
    pixel_scale: float
    tuned_for: tuple[int, int] | None = None
    """The latent elements and steps that a published recipe holds for."""

    def carried_to(self, elements: int, steps: int) -> "Recipe":
        """The recipe that moves each element as far over a whole run of another size and length."""
        if self.tuned_for is None:
            return self
        own_elements, own_steps = self.tuned_for
        rate, size = self.learning_rate * own_steps / steps, elements / own_elements
        if self.optimiser == "SGD":
            rate = min(rate, own_elements / (2 * self.latent_scale))  # beyond this, one step overshoots the target
        return replace(
            self, learning_rate=rate, latent_scale=size * self.latent_scale, pixel_scale=size * self.pixel_scale
        )


PRESETS = {
    "latent model (Table 7)": Recipe("Adam", 0.02, 1e-3, 1e3, tuned_for=(16384, 100)),
    "pixel model (Table 6)": Recipe("SGD", 1, 500, 500, tuned_for=(12288, 200)),
}


@dataclass(frozen=True)
class PaperSettings:
    recipe: Recipe
    inner_steps: int = 1
    last_step: int = 10000
    through_decoder: bool | None = None
    """None leaves it to each cost."""
    backpropagate: bool = False


@dataclass(frozen=True)
class Paper:
    costs: Sequence[tuple[Cost, float]]
    """Each with its strength."""
    codec: Codec
    settings: PaperSettings
    schedule: Sequence[float]
    gradients: Callable[[], AbstractContextManager[object]] = torch.enable_grad

    def evaluate(self, denoise: Denoiser, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        if self.settings.backpropagate:
            x = self._descend(x, denoise, level, next((s for s in self.schedule if s < level), 0))
        return x, denoise(x)

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move:
        # With the velocity frozen, D moves exactly as x does.
        moved = estimate if self.settings.backpropagate else self._descend(estimate, lambda d: d, level, next_level)
        return Move(moved - estimate, estimate.new_ones(()))

    def _descend(self, start: Tensor, to_estimate: Denoiser, level: float, next_level: float) -> Tensor:
        costs = [(cost, weight) for cost, strength in self.costs if (weight := share(strength, level, next_level))]
        if not costs or sum(s > level for s in self.schedule) >= self.settings.last_step:
            return start
        recipe = self.settings.recipe.carried_to(start[0].numel(), len(self.schedule) - 1)
        with self.gradients():
            x = start.clone().requires_grad_()
            optimiser = OPTIMISERS[recipe.optimiser]([x], lr=recipe.learning_rate)
            for _ in range(self.settings.inner_steps):
                (x.grad,) = torch.autograd.grad(self._loss(to_estimate(x), costs, recipe), x)
                optimiser.step()
        return x.detach()

    def _loss(self, estimate: Tensor, costs: Sequence[tuple[Cost, float]], recipe: Recipe) -> Tensor:
        choice, picture, total = self.settings.through_decoder, None, estimate.new_zeros(())
        for cost, weight in costs:
            if cost.needs_decoder if choice is None else choice:
                picture = self.codec.decode(estimate) if picture is None else picture
                total = total + weight * recipe.pixel_scale * cost.pixel_loss(picture).sum()
            else:
                total = total + weight * recipe.latent_scale * cost.latent_loss(estimate).sum()
        return total

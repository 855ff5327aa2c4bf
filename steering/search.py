"""Tries several noises and goes on with the best, as Feynman-Kac steering does. It needs no gradient, and whatever it
picks is a picture that the model would draw by itself."""

import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor

from .run import Denoiser, Run
from .soft import RunningLoss
from .step import noise_in

VIEWS = 2  # of each sketch, since a network's score for one is partly luck
MEMORY = 0.5  # the weight of a sketch's earlier, blurrier scores


class Search:
    """Each noise is sketched in a few long steps, and after each the worse half is dropped."""

    def __init__(self, losses: Sequence[RunningLoss], run: Run) -> None:
        self.run, self.losses = run, [each for each in losses if each.goal.loss.searches and each.acts(run.sigmas[0])]
        # The schedule's own sigmas, which distilled models need.
        nearest = {min(run.sigmas[:-1], key=lambda s: abs(s - share * run.sigmas[0])) for share in run.settings.sketch}
        self.levels = sorted(nearest, reverse=True)
        most = int(run.settings.search * max((each.goal.iterations for each in self.losses), default=0))
        tries = range(2, most + 1) if run.noise is not None else ()  # a second sampler has no noise to choose
        self.count = max((count for count in tries if sum(self._counts(count)) <= most), default=0)
        self.calls = sum(self._counts(self.count))

    def _counts(self, count: int) -> list[int]:
        """Of the candidates at each level. The first level shows nothing to judge."""
        return [math.ceil(count / 2 ** max(0, place - 1)) for place in range(len(self.levels))]

    def __call__(self, denoiser: Denoiser, x: Tensor) -> Tensor:
        """The first x, with the best noise in it. Each item of the batch has its own."""
        starts, items = self._starts(x), torch.arange(len(x))
        states, costs = starts.clone(), torch.zeros(self.count, len(x))
        for sigma, below, count in zip(self.levels, [*self.levels[1:], 0], self._counts(self.count), strict=True):
            kept = costs.argsort(dim=0, stable=True)[:count]
            starts, states, costs = (each[kept, items] for each in (starts, states, costs))
            for state, cost in zip(states, costs, strict=True):
                self.run.tick(denoised := denoiser.at(sigma)(state))
                if sigma < self.levels[0] or not below:
                    cost[:] = MEMORY * cost + self._costs(denoised)
                state[:] = denoised.lerp(noise_in(state, denoised, sigma), below)
        return starts[costs.argmin(0), items]

    def _starts(self, x: Tensor) -> Tensor:
        """The seed's own, and others that differ from it where the losses act."""
        run, sigma = self.run, self.levels[0]
        assert run.noise is not None
        free = run.free * torch.stack([each.cells * torch.ones_like(x[:, :1]) for each in self.losses]).amax(0)
        rest = x + sigma * ((1 - free**2).clamp(min=0).sqrt() - 1) * run.noise
        return torch.stack(
            [x, *(rest + sigma * free * run.fresh_noise(x, sigma, -turn) for turn in range(2, self.count + 1))]
        )

    def _costs(self, denoised: Tensor) -> Tensor:
        def cost(item: int, picture: Tensor) -> float:
            scores = (
                (each, each.score(picture, item, random.Random(view), ()))
                for each in self.losses
                for view in range(VIEWS)
            )
            return sum(each.goal.strength * float(score.value) for each, score in scores if score)

        return torch.tensor([cost(*each) for each in enumerate(self.run.codec.decode(denoised).split(1))])

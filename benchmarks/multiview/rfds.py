"""RFDS and RFDS-Rev (Yang and others, 2024), which distil the model into voxels like ours, one view at a time."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...cost_functions.multiview.goal import COARSE, FINE, Multiview
from ...cost_functions.multiview.voxels import Voxels
from ...steering.run import Denoiser, Run
from ...steering.soft import RunningLoss
from ...steering.step import Move, Step
from ...steering.trajectory import Aim

LADDERS = {"rate": [0.003, 0.006, 0.0125, 0.025, 0.05, 0.1], "prior": [0, 0.01, 0.1], "last_top": [0.15, 0.3, 0.6, 0.9]}
WHITE = torch.ones(1, 3, 1, 1)  # it is told the backdrop


@dataclass
class Distillation:
    """The noise levels are drawn from under a top that falls from 1 to `last_top`, as is usual in distillation."""

    aims: Sequence[Aim]
    run: Run
    calls: int
    is_reversed: bool
    rate: float
    prior: float
    last_top: float
    result: Tensor | None = None
    losses: Sequence[RunningLoss] = ()
    iterations: int = 0

    def evaluate(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: object) -> Step:
        if self.result is None:
            self.result = self._solve(denoiser, x)
        return Step(sigma, sigma, self.result, self.run.codec, x)

    def move(self, step: Step) -> Move:
        return Move(step.denoised.new_zeros(()), step.denoised.new_zeros(()))

    def _solve(self, denoiser: Denoiser, x: Tensor) -> Tensor:
        goal, codec, dice, voxels = self.aims[0].goal, self.run.codec, random.Random(self.run.seed), Voxels()
        assert isinstance(goal, Multiview)
        azimuths, count = goal.turntable.azimuths(len(x)), self.calls // (1 + self.is_reversed)

        def rendered(views: slice) -> Tensor:
            rays = goal.turntable.rays(azimuths[views], torch.Size([side, side]))
            return codec.encode(
                F.interpolate(voxels.render(rays, WHITE), codec.cell * x.shape[-1], mode="bilinear").to(x.device)
            )

        for turn in range(count):
            if turn in (0, count // 2):
                voxels.refine(side := FINE if turn else COARSE)
                optimiser = voxels.optimiser(self.rate)
            view, top = turn % len(x), 1 + (self.last_top - 1) * turn / count
            s, prompt = top * dice.uniform(0.6, 0.98), goal.prompts[view]
            with torch.enable_grad():
                latent = rendered(slice(view, view + 1))
            clean, noise = latent.detach(), self.run.fresh_noise(x, s, turn)[:1]
            for _ in range(1 + self.is_reversed):
                (denoised,) = denoiser.at(s).ask((clean.lerp(noise, s), prompt))
                noise = noise + (1 - s) * (clean - denoised) / s
            with torch.enable_grad():
                optimiser.zero_grad()
                (F.mse_loss(latent, denoised) / 4 + self.prior * voxels.roughness()).backward()
            optimiser.step()
        return rendered(slice(None))

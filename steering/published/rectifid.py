"""RectifID: offsets between four straight segments, found by back-propagating through all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ..run import Denoiser, Run
from ..soft import RunningLoss
from ..step import Move, Step, noise_in
from .flowchef import Cost, total, wrapped

SEGMENTS = 4
ELEMENTS = 16384  # the size of latent that its learning rates hold for


@dataclass
class RectifID:
    """Its result is the end of the last segment, so the sampler's own steps only lead there."""

    costs: Sequence[Cost]
    run: Run
    iterations: int
    rate: float
    losses: Sequence[RunningLoss] = ()
    result: Tensor | None = None

    def evaluate(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: object) -> Step:
        if self.result is None:
            self.result = self._solve(denoiser, x, sigma)
        return Step(sigma, sigma, self.result, self.run.codec, x)

    def move(self, step: Step) -> Move:
        return Move(step.denoised.new_zeros(()), step.denoised.new_full((), float(step.next_sigma > 0)))

    def _solve(self, denoiser: Denoiser, x: Tensor, sigma: float) -> Tensor:
        schedule = torch.tensor([[[sigma, *self.run.sigmas[1:-1], 0.0]]])
        sigmas = F.interpolate(schedule, SEGMENTS + 1, mode="linear", align_corners=True).flatten().tolist()

        def path(start: Tensor, offsets: Sequence[Tensor]) -> list[Tensor]:
            points = [start]
            for (s, t), offset in zip(pairwise(sigmas), offsets, strict=True):
                denoised = wrapped(self.costs, denoiser.at(s), s)(points[-1])
                points.append(Move(offset, x.new_ones(())).to(t, denoised, noise_in(points[-1], denoised, s), 0))
            return points

        offsets, rate = [torch.zeros_like(x)] * SEGMENTS, self.rate * math.sqrt(x[0].numel() / ELEMENTS)
        for _ in range(self.iterations):
            with self.run.gradients():
                *starts, end = path(x.clone().requires_grad_(), offsets)
                if not (losses := self._losses(Step(sigmas[-2], 0, end, self.run.codec))):
                    break
                slopes = torch.autograd.grad(losses, starts)
            sizes = (torch.linalg.vector_norm(slope, dim=(1, 2, 3), keepdim=True).clamp(min=1) for slope in slopes)
            offsets = [offset - rate * slope / size for offset, slope, size in zip(offsets, slopes, sizes, strict=True)]
            self.run.tick(end.detach())
        return path(x, offsets)[-1]

    def _losses(self, step: Step) -> list[Tensor]:
        taken: list[list[Tensor]] = [[] for _ in step.denoised]
        losses = []
        for cost in self.costs:
            scores = cost.of(step, cost.needs_decoder, taken)
            taken = [[*boxes, *(score.boxes if score else ())] for boxes, score in zip(taken, scores, strict=True)]
            losses += [] if (loss := total(scores)) is None else [100 * cost.strength * loss]
        return losses

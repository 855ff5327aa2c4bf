"""RectifID as published: offsets between four straight segments, found by back-propagating through all of them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from .goal import Cost, denoiser
from .protocols import Flow, Move, Run, Step

SEGMENTS = 4
ELEMENTS = 16384  # the size of latent that its learning rates hold for


class Anchored:
    """Its result is the end of the last segment, so the sampler's own steps only lead there."""

    def __init__(self, costs: Sequence[tuple[Cost, float]], run: Run, iterations: int, rate: float) -> None:
        self.costs, self.run, self.iterations, self.rate = costs, run, iterations, rate
        self.result: Tensor | None = None

    def evaluate(self, flow: Flow, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        if self.result is None:
            self.result = self._solve(flow, x, level)
        return x, self.result

    def move(self, level: float, next_level: float, estimate: Tensor) -> Move:
        return Move(estimate.new_zeros(()), estimate.new_full((), float(next_level > 0)))

    def _solve(self, flow: Flow, x: Tensor, level: float) -> Tensor:
        schedule = torch.tensor([[[level, *self.run.schedule[1:-1], 0.0]]])
        levels = F.interpolate(schedule, SEGMENTS + 1, mode="linear", align_corners=True).flatten().tolist()

        def path(start: Tensor, offsets: Sequence[Tensor]) -> list[Tensor]:
            points = [start]
            for (s, t), offset in zip(pairwise(levels), offsets, strict=True):
                points.append(denoiser(self.costs, flow.at(s), s)(points[-1]).lerp(points[-1], t / s) + offset)
            return points

        offsets, rate = [torch.zeros_like(x)] * SEGMENTS, self.rate * math.sqrt(x[0].numel() / ELEMENTS)
        for _ in range(self.iterations):
            with self.run.gradients():
                *starts, end = path(x.clone().requires_grad_(), offsets)
                step = Step(levels[-2], 0, end, self.run.codec)
                losses = ((cost.loss(step, cost.needs_decoder), strength) for cost, strength in self.costs)
                found = [100 * strength * loss.sum() for loss, strength in losses if loss is not None]
                if not found:
                    break
                slopes = torch.autograd.grad(found, starts)
            sizes = (torch.linalg.vector_norm(slope, dim=(1, 2, 3), keepdim=True).clamp(min=1) for slope in slopes)
            offsets = [offset - rate * slope / size for offset, slope, size in zip(offsets, slopes, sizes, strict=True)]
            self.run.tick(end.detach())
        return path(x, offsets)[-1]

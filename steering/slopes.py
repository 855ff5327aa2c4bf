"""The gradients of losses at D. A decoder's backward pass is dear, so only the part that they look at is decoded."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Size, Tensor

from .run import Run
from .soft import RunningLoss, Taken
from .step import Step
from .tiles import Box

MARGIN = 2  # cells round that part, since a decoder is worst at the edge
WORTH = 0.7  # of the area. A larger part is not worth having to decode the whole for other goals


class Slopes:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.counts: Counter[RunningLoss] = Counter()

    def __call__(self, step: Step, losses: Sequence[RunningLoss]) -> tuple[Step, Tensor]:
        """The step, with its picture if all of that was decoded, and each loss's gradient at no particular scale."""
        slopes, pictures, cell = step.denoised.new_zeros(len(losses), *step.denoised.shape), [], step.codec.cell
        self.counts.update(losses)
        for each in losses:
            each.begin(step.sigma)
        for item, latent in enumerate(step.denoised.split(1) if losses else ()):  # so that memory does not grow
            box, codec = self._part(losses, item, latent.shape[-2:]), step.codec.for_item(item)
            down, across = box or (slice(0, None), slice(0, None))
            if box:
                ends = zip(box, codec.size, strict=True)
                codec = codec.for_part(Size(min(cell * at.stop, side) - cell * at.start for at, side in ends))
            corner = cell * complex(across.start, down.start)
            picture, pull_back = codec.linearised(latent[..., down, across])
            taken: Taken = []
            for each, slope in zip(losses, slopes, strict=True):
                if (gradient := self._gradient(each, picture, item, corner, taken)) is not None:
                    slope[item, :, down, across] = pull_back(gradient)[0]
            pictures += [] if box else [picture]
        return replace(step, decoded=torch.cat(pictures)) if len(pictures) == len(step.denoised) else step, slopes

    def _part(self, losses: Sequence[RunningLoss], item: int, size: Size) -> Box | None:
        needs = [points for each in losses if (points := each.needs(item)) is not None]
        if len(needs) < len(losses):
            return None
        points = torch.cat(needs) / self.run.codec.cell
        down, across = (
            slice(max(0, math.floor(line.min()) - MARGIN), min(side, math.ceil(line.max()) + MARGIN))
            for line, side in zip((points.imag, points.real), size, strict=True)
        )
        return (
            (down, across) if (down.stop - down.start) * (across.stop - across.start) < WORTH * size.numel() else None
        )

    def _gradient(self, loss: RunningLoss, picture: Tensor, item: int, corner: complex, taken: Taken) -> Tensor | None:
        """At the picture. The subject's place is added to `taken`."""
        name, dice = loss.goal.loss.name, random.Random(f"{self.run.seed} {self.counts[loss]}")
        with self.run.gradients():
            leaf = picture.clone().requires_grad_()
            if (score := loss.score(leaf, item, dice, loss.goal.avoided(taken), corner)) is None:
                return None
            if not score.value.requires_grad:
                raise ValueError(f"The loss of {name} has no gradient. It must be computed from the picture in torch.")
            (gradient,) = torch.autograd.grad(score.value.sum(), leaf)
        if not gradient.isfinite().all():
            raise ValueError(f"The gradient of {name} is NaN or infinite.")
        taken += [(loss.goal.loss, box) for box in score.boxes]
        gradient = gradient / (gradient.abs().max() + 1e-30)  # a half-precision VAE would underflow
        mask = loss.mask_at(corner, picture)
        return gradient if mask is None else gradient * (mask[item % len(mask)] > 0).to(gradient.device)

"""The goal that one 3D object explains all the views in a batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import Constraint, Correction, DenoiserWrapper, Goal, Verdict
from ...steering.run import Denoiser, Run
from ...steering.step import Move, Step
from ..resample import resize, shrink_to
from ..verdict import error_verdict
from .turntable import Turntable
from .voxels import Voxels, backdrop

COARSE, FINE, SHOWN = 16, 32, 64  # pixels, and voxels, along a side
SHOWN_PRIOR, SHOWN_ITERATIONS = 0.003, 30


@dataclass(frozen=True)
class Multiview(Goal):
    turntable: Turntable
    prompts: Sequence[object] = ()
    """Spread evenly over the arc."""
    name = "Multiview"

    def start(self, run: Run, latent: Tensor) -> Constraint:
        if len(latent) < (least := max(2, len(self.prompts))):
            raise ValueError(
                f"Multiview needs a latent with a picture for each view, at least {least}, but this "
                f"one has {len(latent)}. Raise its batch_size, or use Repeat Latent Batch."
            )
        return (PromptedViews if self.prompts else OneObject)(self, run)

    def seen(self, views: Tensor, azimuths: Tensor, side: int = SHOWN) -> Tensor:
        """From those azimuths, the object that best explains the views."""
        voxels, own = Voxels(), self.turntable.azimuths(len(views))
        for each in (each for each in (COARSE, FINE, SHOWN) if each <= side):
            small = shrink_to(views.clamp(0, 1), each).cpu()
            rays = self.turntable.rays(own, small.shape[-2:])
            voxels.fit(small, rays, torch.ones(len(views)), SHOWN_PRIOR, SHOWN_ITERATIONS)
        with torch.no_grad():
            return voxels.render(self.turntable.rays(azimuths, small.shape[-2:]), backdrop(small)).clamp(0, 1)

    def reports(self, pictures: Tensor) -> list[Verdict]:
        count, size = len(pictures), pictures.shape[-2:]
        if count < 2:
            return [Verdict("Multiview: one view has nothing to agree with.", torch.zeros_like(pictures[:, :1]))]
        seen = self.seen(pictures, torch.cat([self.turntable.azimuths(count), self.turntable.between(count)]))
        errors = shrink_to(seen[:count], FINE) - shrink_to(shrink_to(pictures.clamp(0, 1), SHOWN).cpu(), FINE)
        claim = "Multiview: it is off from the one object that fits all the views best by {}."
        verdicts = [error_verdict(claim, error) for error in errors.split(1)]
        between = resize(seen[count:], size, "bicubic").clamp(0, 1)  # an open arc has one fewer than it has views
        return [
            Verdict(each.text, resize(each.misses, size), shown=between[item : item + 1])
            for item, each in enumerate(verdicts)
        ]


class OneObject(Constraint):
    """Δ = Enc(view + r) - Enc(view), where r is how the fitted object's rendering differs from the view."""

    def __init__(self, goal: Multiview, run: Run) -> None:
        self.goal, self.run, self.voxels, self.last = goal, run, Voxels(), math.inf
        self.discord = run.settings.views_discord / 5
        """The power of what the last fit could not explain."""

    def first_noise(self, noise: Tensor) -> Tensor:
        """All views get the first one's coarse noise, and so set out for one object. Each view's noise stays white.

        The mean of independent draws would be a duller object than any of them, and the same for every seed.
        """
        block = math.ceil(max(noise.shape[-2:]) / self.run.settings.views_shared)
        coarse = F.interpolate(F.avg_pool2d(noise, block, ceil_mode=True), scale_factor=block)
        return noise + (coarse[:1] - coarse)[..., : noise.shape[2], : noise.shape[3]]

    def correction(self, step: Step) -> Correction | None:
        settings = self.run.settings
        if step.next_sigma < settings.views_until or self.last - step.next_sigma < settings.views_gap:
            return None
        self.last, picture = step.next_sigma, step.picture
        views = shrink_to(picture, COARSE if step.next_sigma > settings.views_fine else FINE).cpu()
        given = (1 - step.free * torch.ones_like(step.denoised[:, :1])).mean((1, 2, 3)).cpu()
        wanted = picture + resize(self._disagreement(views, given).to(picture), picture.shape[-2:], "bicubic")
        delta = step.codec.encode(wanted.clamp(0, 1)) - step.codec.encode(picture)
        # All the noise is kept: it remembers what the model refused, so that the next pull adds to this one.
        none = delta.new_zeros(())
        return Correction(step.free * delta, none, none + 1, none)

    def _disagreement(self, views: Tensor, given: Tensor) -> Tensor:
        """r. A view that another goal has `given` counts as much as all the rest."""
        settings, turntable, trust = self.run.settings, self.goal.turntable, torch.ones(len(views))
        rays = turntable.rays(turntable.azimuths(len(views)), views.shape[-2:])
        iterations = settings.views_iterations * (1 if self.voxels.levels else 2)
        for _ in range(2):  # the second fit follows the views that agree, or two camps would tie on their mean
            weights = trust + len(views) * given
            prior = settings.views_prior * min(1, self.discord / settings.views_discord) ** 2
            self.voxels.fit(views, rays, weights, prior, iterations)
            with torch.no_grad():
                missed = self.voxels.render(rays, backdrop(views)) - views
            errors = missed.square().mean((1, 2, 3)) + settings.views_discord / 2
            trust, self.discord = (errors.min() / errors) ** 2, float(missed.var(0, correction=0).mean())
        # What is missed alike in every view is the grid's own bluntness, and no disagreement.
        return missed - torch.einsum("v,vchw->chw", weights / weights.sum(), missed)


class PromptedViews(OneObject, DenoiserWrapper):
    def denoise(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Tensor:
        prompts = (self.goal.prompts[at] for at in self.goal.turntable.nearest(len(x), len(self.goal.prompts)))
        return torch.cat([*denoiser.ask(*zip(x.split(1), prompts, strict=True))])

"""The goal of changing what parts of a picture show, with no inversion. Its ancestor is FlowEdit."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import Constraint, Correction, DenoiserWrapper, Goal, Verdict
from ...steering.run import Denoiser, Run
from ...steering.step import Move, Step, noise_in, share
from ..masks import paste
from ..verdict import error_verdict, item_of
from .regions import Region, Regions, blend


@dataclass(frozen=True)
class Edit(Goal):
    picture: Tensor
    regions: tuple[Region, ...]

    @cached_property
    def known(self) -> Tensor:
        masks = (region.mask for region in self.regions if region.mask is not None)
        return 1 - reduce(torch.maximum, masks, torch.zeros_like(self.picture[:, :1]))

    def start(self, run: Run, latent: Tensor) -> Constraint:
        return TwinDenoiser(self, run, latent)

    def joined(self, later: object) -> Goal | None:
        if not isinstance(later, Edit):
            return None
        if not torch.equal(*torch.broadcast_tensors(self.picture, later.picture)):
            raise ValueError("Chained edits must have the same image. To edit a result, sample the first edit before.")
        return Edit(max(self.picture, later.picture, key=len), self.regions + later.regions)

    def with_found(self, mask: Tensor) -> "Edit":
        """With that mask for the regions that were given none."""
        return replace(self, regions=tuple(replace(r, mask=mask) if r.mask is None else r for r in self.regions))

    def finish(self, picture: Tensor) -> Tensor:
        return paste(self.picture.to(picture.device), self.known.to(picture.device), picture)

    def report(self, picture: Tensor, item: int) -> Verdict:
        error, known = picture - item_of(self.picture, item, picture), item_of(self.known, item, picture)
        changed = error_verdict(
            f"Edit: {float(1 - known.mean()):.0%} of the picture was free, and changed by {{}}. ", error, 1 - known
        )
        rest = error_verdict("The rest is off by {} until Exact decode puts it back.", error, known)
        return Verdict(changed.text + rest.text, rest.misses)


class TwinDenoiser(DenoiserWrapper, Constraint):
    """D = y + m (D_target(x) - y + detail (y - D_source(twin))), where the twin is y under the same noise as x.

    What the model gets wrong about the twin is the source's own detail, which is added to the edit.
    """

    def __init__(self, goal: Edit, run: Run, latent: Tensor) -> None:
        self.goal, self.run, self.latent, self.regions = goal, run, latent, Regions(goal.regions, run, latent)
        self.noise = run.noise
        """The twin's."""
        self.extra = torch.zeros_like(latent)
        """The noise in x minus the noise in the twin."""

    def denoise(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Tensor:
        y, masks = self.latent, self.regions.find(denoiser, x)
        if arrival:  # the step is linear, and both have had the same fresh noise
            step, move = arrival
            self.noise = noise_in(x - move.to(sigma, step.denoised - y, self.extra, 0), y, sigma)
        elif self.noise is None:
            self.noise = noise_in(x, y.lerp(denoiser(x), reduce(torch.maximum, masks)), sigma)
        answers, changes = self.regions.answers(denoiser, x, y.lerp(self.noise, sigma)), []
        for region, mask, (target, source) in zip(self.goal.regions, masks, answers, strict=True):
            detail = region.detail * share(region.strength, sigma, self.run.next_sigma(sigma))
            # Pure noise shows nothing of the source, so there the two answers would differ by chance.
            change = target - y + detail * (y - (target if sigma >= 1 and self.run.next_sigma(sigma) else source))
            changes.append(_focused(change, mask, region.kind.is_local * detail**2))
        eased = [mask * _mean3(mask) / F.max_pool2d(_mean3(mask), 3, 1, 1).clamp(min=1e-6) for mask in masks]
        denoised = y + blend(changes, eased)
        self.extra = noise_in(x, denoised, sigma) - self.noise
        return denoised

    def known(self, sigma: float) -> Tensor:
        return (reduce(torch.maximum, self.regions.masks) == 0).float()

    def correction(self, step: Step) -> Correction:
        outside = self.known(step.sigma)
        keep = outside.new_full((), self.run.settings.keep)
        return Correction(torch.zeros_like(step.denoised), outside, keep, 1 - outside)


def _mean3(plane: Tensor) -> Tensor:
    return F.avg_pool2d(plane, 3, 1, 1, count_include_pad=False)


def _focused(change: Tensor, mask: Tensor, focus: float) -> Tensor:
    """Drops the weak part of a change, which is the sampling noise of places that the edit is not about."""
    power = _mean3(change.square().mean(1, keepdim=True))
    usual = (power * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return change * ((1 + focus) * power / (power + focus * usual + 1e-12)).clamp(max=1)

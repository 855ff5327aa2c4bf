"""The goal of changing what parts of a picture show, with no inversion. Its ancestor is FlowEdit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import Constraint, Correction, DenoiserWrapper, PictureGoal, Verdict, selected
from ...steering.run import Denoiser, Run
from ...steering.step import Move, Step, noise_in
from ..masks import partly, paste, union
from ..strays import without_strays
from ..verdict import error_verdict, item_of, percent
from .regions import Region, Regions, blend


@dataclass(frozen=True)
class Edit(PictureGoal):
    picture: Tensor
    regions: tuple[Region, ...]
    rest: PictureGoal | None = None
    """What is asked of the other places, if not to stay as they are. `picture` is then its guess."""
    rest_strength: float = 1.0
    name = "Edit"

    @cached_property
    def mask(self) -> Tensor:
        masks = (region.mask for region in self.regions if region.mask is not None)
        return reduce(torch.maximum, masks, torch.zeros_like(self.picture[:, :1]))

    @property
    def known(self) -> Tensor | None:
        if self.rest is None:
            return 1 - self.mask
        return None if self.rest.known is None else self.rest.known.minimum(1 - self.mask)

    @property
    def finds(self) -> bool:
        return any(region.mask is None for region in self.regions)

    def start(self, run: Run, latent: Tensor) -> Constraint:
        return TwinDenoiser(self, run, latent)

    def select(self, items: Sequence[int]) -> Edit:
        regions = tuple(replace(region, mask=selected(region.mask, items)) for region in self.regions)
        rest = self.rest and self.rest.select(items)
        return replace(self, picture=selected(self.picture, items), regions=regions, rest=rest)

    def with_found(self, mask: Tensor) -> Edit:
        """With that mask for the regions that were given none."""
        return replace(self, regions=tuple(replace(r, mask=mask) if r.mask is None else r for r in self.regions))

    def finish(self, picture: Tensor) -> Tensor:
        outside, mask = self.picture.to(picture.device), self.mask.to(picture.device)
        if self.rest:
            unedited = outside.where(mask > 0, picture)
            outside = partly(self.rest.finish(unedited), self.rest.known, unedited, self.rest_strength)
        return paste(outside, 1 - mask, picture, without_strays(outside, 1 - mask))

    def free(self, finished: Tensor) -> Tensor | None:
        return union(self.mask, self.rest.free(finished) if self.rest else None)

    def report(self, picture: Tensor, item: int) -> Verdict:
        source, mask = item_of(self.picture, item, picture), item_of(self.mask, item, picture)
        claim = f"Edit: {percent(mask > 0)} of the picture was free, and changed by {{}}."
        idle = "Edit did not act: the model draws both prompts alike, so no place was found. Paint a mask."
        changed = error_verdict(claim, picture - source, mask > 0, idle).text
        if self.rest:
            rest = self.rest.report(source.where(mask > 0, picture), item)
            return Verdict(f"{changed}\n{rest.text}", rest.misses)
        rest = error_verdict(" The rest is off by {} until Exact decode puts it back.", picture - source, mask == 0)
        return Verdict(changed + rest.text, rest.misses)


class TwinDenoiser(DenoiserWrapper, Constraint):
    """D = y + m (D_target(x) - y + detail (y - D_source(twin))), where the twin is y under the same noise as x.

    What the model gets wrong about the twin is the source's own detail, which is added to the edit.
    """

    def __init__(self, goal: Edit, run: Run, latent: Tensor) -> None:
        self.goal, self.run, self.latent, self.regions = goal, run, latent, Regions(goal.regions, run, latent)
        self.rest = goal.rest and goal.rest.start(run, latent)
        # Of a damaged source, only what a restoration would correct is its own.
        self.judges = (
            [goal.rest.start(run, latent) for _ in goal.regions] if goal.rest and not goal.rest.is_exact else []
        )
        self.noise = run.noise
        """The twin's."""
        self.extra = torch.zeros_like(latent)
        """The noise in x minus the noise in the twin."""

    def denoise(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: tuple[Step, Move] | None) -> Tensor:
        y, places = self.latent, self.regions.find(denoiser, x)
        if arrival:  # the step is linear, and both have had the same fresh noise
            step, move = arrival
            self.noise = noise_in(x - move.to(sigma, step.denoised - y, self.extra, 0), y, sigma)
        elif self.noise is None:
            self.noise = noise_in(x, y.lerp(denoiser(x), 1 - self.known(sigma)), sigma)
        masks, next_sigma = self.regions.released(sigma), self.run.next_sigma(sigma)
        answers = self.regions.answers(denoiser, x, y.lerp(self.noise, sigma), bool(self.rest))
        changes = []
        for place, (region, mask) in enumerate(zip(self.goal.regions, masks, strict=True)):
            target, source = answers[place]
            # Pure noise shows nothing of the source, so there the two answers would differ by chance.
            own = self._own(
                place, Step(sigma, next_sigma, target if sigma >= 1 and next_sigma else source, self.run.codec)
            )
            changes.append(_focused(target - y + region.detail * own, mask, region.kind.is_local * region.detail**2))
        eased = [mask * _mean3(mask) / F.max_pool2d(_mean3(mask), 3, 1, 1).clamp(min=1e-6) for mask in masks]
        denoised = y + blend(changes, eased)
        if self.rest:
            denoised = denoised + (1 - reduce(torch.maximum, places)) * (answers[-1][0] - y)
        self.extra = noise_in(x, denoised, sigma) - self.noise
        return denoised

    def _own(self, place: int, twin: Step) -> Tensor:
        correction = self.judges and self.judges[place].correction(twin)
        return correction.delta if correction else self.latent - twin.denoised

    def known(self, sigma: float) -> Tensor:
        outside = (reduce(torch.maximum, self.regions.masks) == 0).float()
        return outside * self.rest.known(sigma) if self.rest else outside

    def correction(self, step: Step) -> Correction:
        inside = reduce(torch.maximum, self.regions.masks)
        keep, outside = inside.new_full((), self.run.settings.keep), (inside == 0).float()
        if not (self.rest and (rest := self.rest.correction(step))):
            return Correction(torch.zeros_like(step.denoised), outside, keep, 1 - outside)
        share = (1 - inside) * self.run.share(0, self.goal.rest_strength, step.sigma, step.next_sigma)
        return Correction(
            share * rest.delta, share * rest.weight, keep.lerp(rest.keep, share), rest.drawn.maximum(inside)
        )


def _mean3(plane: Tensor) -> Tensor:
    return F.avg_pool2d(plane, 3, 1, 1, count_include_pad=False)


def _focused(change: Tensor, mask: Tensor, focus: float) -> Tensor:
    """Drops the weak part of a change, which is the sampling noise of places that the edit is not about."""
    power = _mean3(change.square().mean(1, keepdim=True))
    usual = (power * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return change * ((1 + focus) * power / (power + focus * usual + 1e-12)).clamp(max=1)

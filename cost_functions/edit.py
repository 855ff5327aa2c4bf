"""The goal of changing what parts of a picture show, with no inversion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ..steering.goal import Cost, Goal, Pull, Verdict, share
from ..steering.protocols import Flow, Move, Question, Run, Step
from ..steering.recipe import FLUX
from .disagreement import find_region
from .edit_kinds import Kind
from .fill import paste
from .verdict import error_verdict, item_of


@dataclass(frozen=True)
class Region:
    mask: Tensor | None
    """None is found from the prompts."""
    source: object
    target: object
    """None is the sampler's positive prompt."""
    kind: Kind
    structure: float = 0.5
    strength: float = 1.0


@dataclass(frozen=True)
class Edit(Goal):
    picture: Tensor
    regions: tuple[Region, ...]
    is_exact = True

    @property
    def prompts(self) -> list[object]:
        return [prompt for region in self.regions for prompt in (region.source, region.target) if prompt is not None]

    @property
    def known(self) -> Tensor:
        masks = (region.mask for region in self.regions if region.mask is not None)
        return 1 - reduce(torch.maximum, masks, torch.zeros_like(self.picture[:, :1]))

    def start(self, run: Run, latent: Tensor) -> Cost:
        return (PublishedEditCost if run.paper else EditCost)(self, run, latent)

    def joined(self, later: Goal) -> Goal | None:
        if not isinstance(later, Edit):
            return None
        if not torch.equal(*torch.broadcast_tensors(self.picture, later.picture)):
            raise ValueError("Chained edits must have the same image. To edit a result, sample the first edit before.")
        return Edit(max(self.picture, later.picture, key=len), self.regions + later.regions)

    def settled(self, untouched: Tensor) -> Goal:
        return replace(
            self, regions=tuple(r if r.mask is not None else replace(r, mask=1 - untouched) for r in self.regions)
        )

    def finish(self, picture: Tensor) -> Tensor:
        return paste(self.picture.to(picture.device), self.known.to(picture.device), picture)

    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        error, known = picture - item_of(self.picture, item, picture), item_of(self.known, item, picture)
        changed = error_verdict(
            f"Edit: {float(1 - known.mean()):.0%} of the picture was free, and changed by {{}}. ", error, 1 - known
        )
        rest = error_verdict("The rest is off by {} until Exact decode puts it back.", error, known)
        return Verdict(changed.text + rest.text, rest.misses)


def _mean3(plane: Tensor) -> Tensor:
    return F.avg_pool2d(plane, 3, 1, 1, count_include_pad=False)


class _RegionsCost(Cost):
    asks = True

    def __init__(self, goal: Edit, run: Run, latent: Tensor) -> None:
        self.goal, self.run, self.latent = goal, run, latent
        self.masks: list[Tensor] = []

    def find_masks(self, flow: Flow, x: Tensor) -> None:
        """Over latent cells."""
        self.masks = self.masks or [
            find_region(flow, self.latent.expand_as(x), region.source, region.target, self.run.seed)
            if region.mask is None
            else self.run.codec.cells(region.mask.to(x.device))
            for region in self.goal.regions
        ]

    def answers(self, flow: Flow, x: Tensor, twin: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Per region, D for its target at `x` and for its source at `twin`. A prompt that recurs is asked once."""
        pairs = [(Question(x, region.target), Question(twin, region.source)) for region in self.goal.regions]
        distinct = {tuple(map(id, question)): question for pair in pairs for question in pair}
        found = dict(zip(distinct, flow.ask(*distinct.values()), strict=True))
        return [(found[tuple(map(id, wanted))], found[tuple(map(id, present))]) for wanted, present in pairs]

    def blend(self, changes: Sequence[Tensor], masks: Sequence[Tensor]) -> Tensor:
        total = sum(mask * change for mask, change in zip(masks, changes, strict=True))
        return total / reduce(torch.add, masks).clamp(min=1)


class EditCost(_RegionsCost):
    """D = y + m (D_target(x) - y + hold (y - D_source(twin))), where the twin is y under the same noise as x.

    What the model gets wrong about the twin is the source's own detail, which is added to the edit.
    """

    def __init__(self, goal: Edit, run: Run, latent: Tensor) -> None:
        super().__init__(goal, run, latent)
        self.noise = run.noise
        self.gap: Tensor | None = None
        """x minus the twin, as the last step left it."""
        self.extra = torch.zeros_like(latent)
        """The noise in x minus the noise in the twin."""

    def estimate(self, flow: Flow, x: Tensor, level: float) -> Tensor:
        self.find_masks(flow, x)
        y = self.latent
        if self.gap is not None:
            self.noise, self.gap = (x - self.gap - (1 - level) * y) / level, None
        elif self.noise is None:
            self.noise = (x - (1 - level) * y.lerp(flow(x), reduce(torch.maximum, self.masks))) / level
        masks, changes = [], []
        answers = self.answers(flow, x, y.lerp(self.noise, level))
        for region, mask, (wanted, present) in zip(self.goal.regions, self.masks, answers, strict=True):
            hold = region.kind.holding(region.structure) * share(region.strength, level, self.run.next_level(level))
            change = wanted - y + hold * (y - present)
            changes.append(_focused(change, mask, region.kind.is_local * hold**2))
            masks.append(mask * _mean3(mask) / F.max_pool2d(_mean3(mask), 3, 1, 1).clamp(min=1e-6))  # eases the rim
        estimate = y + self.blend(changes, masks)
        self.extra = (x - (1 - level) * estimate) / level - self.noise
        return estimate

    def held(self, step: Step) -> Tensor:
        return (reduce(torch.maximum, self.masks) == 0).float()

    def pull(self, step: Step) -> Pull:
        # Renewed noise lets an edit build up. With little of the source held, much of it would leave mush.
        hold = min(region.kind.holding(region.structure) for region in self.goal.regions)
        outside = self.held(step)
        return Pull(torch.zeros_like(step.estimate), outside, outside.new_full((), step.churned(1 + 3 * hold**2)))

    def follow(self, step: Step, move: Move) -> None:
        s = step.next_level
        self.gap = (1 - s) * (step.estimate - self.latent) + move.shift + s * move.keep * self.extra


def _focused(change: Tensor, mask: Tensor, focus: float) -> Tensor:
    """Drops the weak part of a change, which is the sampling noise of places that the edit is not about."""
    power = _mean3(change.square().mean(1, keepdim=True))
    usual = (power * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return change * ((1 + focus) * power / (power + focus * usual + 1e-12)).clamp(max=1)


class PublishedEditCost(_RegionsCost):
    """Algorithm 3. A preset without a column in Table 8 takes Flux's windows and gain, and its own optimiser."""

    def __init__(self, goal: Edit, run: Run, latent: Tensor) -> None:
        super().__init__(goal, run, latent)
        self.columns = [
            region.kind.columns.get(run.paper or FLUX, region.kind.columns[FLUX]) for region in goal.regions
        ]
        self.recipe = self.columns[0].recipe if run.paper in goal.regions[0].kind.columns else None

    def estimate(self, flow: Flow, x: Tensor, level: float) -> Tensor:
        self.find_masks(flow, x)
        answers, progress = self.answers(flow, x, x), self.run.progress(level)
        edits = [
            wanted + column.gain * (progress < column.until) * (wanted - present)
            for column, (wanted, present) in zip(self.columns, answers, strict=True)
        ]
        return answers[0][0] + self.blend([edit - answers[0][0] for edit in edits], self.masks)

    def loss(self, step: Step, through_decoder: bool) -> Tensor | None:
        """Equation 42."""
        progress = self.run.progress(step.level)
        if all(progress >= column.until for column in self.columns):
            return None
        free = (mask * (progress >= column.full_source) for mask, column in zip(self.masks, self.columns, strict=True))
        held, error = 1 - reduce(torch.maximum, free), step.estimate - self.latent
        if through_decoder:
            error = 2 * (step.codec.decode(step.estimate) - self.goal.picture.to(error.device))
            held = F.interpolate(held, error.shape[-2:])
        return (held * error**2).mean((1, 2, 3))

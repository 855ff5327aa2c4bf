"""Each goal as the papers state it, for the algorithms in steering/published."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from ..steering.goal import DenoiserWrapper, Score
from ..steering.published.editing import leaning, pulled
from ..steering.published.flowchef import Cost, FlowChef, PaperSettings
from ..steering.published.presets import FLUX
from ..steering.published.rectifid import RectifID
from ..steering.run import Denoiser, Run
from ..steering.soft import RunningLoss, SoftGoal
from ..steering.step import Step
from ..steering.trajectory import Aim, Method
from .edit.goal import Edit
from .edit.regions import Regions, blend
from .losses.face import Face
from .losses.layout import Layout
from .losses.subject import Subject
from .restore.inpainting import Inpainting
from .restore.observation import Observation
from .restore.restoration import Restoration
from .restore.tiled import Tiled

RECTIFID_RATES: dict[type, float] = {Face: 1.0, Layout: 1.0, Subject: 2.0}  # other losses take Algorithm 1
Boxes = Sequence[Sequence[Tensor]]


@dataclass(frozen=True)
class Published:
    settings: PaperSettings

    def __call__(self, aims: Sequence[Aim], run: Run) -> Method:
        costs, losses = [], []
        for goal, latent, strength in aims:
            goal = goal.whole if isinstance(goal, Tiled) else goal
            if isinstance(goal, SoftGoal):
                losses.append(RunningLoss(goal, run, latent.device))
                costs.append(Cost(partial(_scored, losses[-1]), strength, True))
            elif isinstance(goal, Inpainting | Restoration):
                seen = goal.observation.to(latent.device)
                in_pixels = not all(operator.is_identity for operator in seen.operators)
                costs.append(Cost(partial(_observed, seen, latent), strength, in_pixels))
            elif isinstance(goal, Edit):
                if goal.rest:
                    raise ValueError("The papers do not edit and restore at once. Remove the Paper settings node.")
                edit = Algorithm3(goal, run, latent, self.settings)
                costs.append(Cost(edit.cost, max(region.strength for region in goal.regions), False, edit.recipe, edit))
            else:
                raise ValueError(f"The papers give no algorithm for {goal.name}. Remove the Paper settings node.")
        if not (rates := [rate for each in losses if (rate := RECTIFID_RATES.get(type(each.goal.loss)))]):
            return FlowChef(costs, run, self.settings, losses)
        rate = self.settings.recipe.learning_rate if self.settings.recipe.tuned_for is None else min(rates)
        return RectifID(costs, run, max(1, *(each.goal.iterations for each in losses)), rate, losses)


def _each(errors: Tensor) -> list[Score | None]:
    return [Score(mean) for mean in errors.mean((1, 2, 3))]


def _observed(seen: Observation, latent: Tensor, step: Step, through_decoder: bool, _: Boxes) -> list[Score | None]:
    """Equation 3 over the known cells, or equation 4 on the paper's range of [-1, 1]."""
    if not through_decoder:
        return _each(seen.known_cells(step.codec, 0.5) * (step.denoised - latent) ** 2)
    return _each(seen.known * (2 * (seen.degraded(step.codec.decode(step.denoised)) - seen.values)) ** 2)


def _scored(loss: RunningLoss, step: Step, through_decoder: bool, taken: Boxes) -> list[Score | None]:
    if not through_decoder:
        raise ValueError(f"{loss.goal.loss.name} is judged in pixels. Set cost_space to auto.")
    if not loss.bottom < step.sigma <= loss.top:
        return [None] * len(taken)
    scores = (loss.score(picture, item, None, taken[item]) for item, picture in enumerate(step.picture.split(1)))
    return [score and Score(loss.goal.strength * score.value, score.boxes) for score in scores]


class Algorithm3(DenoiserWrapper):
    """A preset without a column in Table 8 takes Flux's windows and gain, and its own optimiser."""

    def __init__(self, goal: Edit, run: Run, latent: Tensor, settings: PaperSettings) -> None:
        self.regions, self.picture, self.run, self.latent = (
            Regions(goal.regions, run, latent),
            goal.picture,
            run,
            latent,
        )
        rows = [settings.edits[region.kind.name] for region in goal.regions]
        self.columns = [row.get(settings.preset, row[FLUX]) for row in rows]
        self.recipe = self.columns[0].recipe if settings.preset in rows[0] else None

    def denoise(self, denoiser: Denoiser, x: Tensor, sigma: float, arrival: object) -> Tensor:
        masks, answers = self.regions.find(denoiser, x), self.regions.answers(denoiser, x, x)
        edits = [
            leaning(column, self._progress(sigma), *pair) for column, pair in zip(self.columns, answers, strict=True)
        ]
        return answers[0][0] + blend([edit - answers[0][0] for edit in edits], masks)

    def cost(self, step: Step, through_decoder: bool, taken: Boxes) -> list[Score | None]:
        if (weight := pulled(self.columns, self._progress(step.sigma), self.regions.masks)) is None:
            return [None] * len(taken)
        if not through_decoder:
            return _each(weight * (step.denoised - self.latent) ** 2)
        error = 2 * (step.codec.decode(step.denoised) - self.picture.to(weight.device))
        return _each(F.interpolate(weight, error.shape[-2:]) * error**2)

    def _progress(self, sigma: float) -> float:
        return self.run.steps_above(sigma) / (len(self.run.sigmas) - 1)

"""Restoring a large picture. All tiles share one latent, and visit the device one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...steering.goal import Constraint, Correction, PictureGoal, Verdict
from ...steering.run import Run
from ...steering.step import Step
from ...steering.tiles import Tiles
from .observation import Memory
from .restoration import Restoration, RestorationConstraint


@dataclass(frozen=True)
class Tiled(PictureGoal):
    whole: Restoration
    tiles: Tiles
    device: torch.device

    @property
    def known(self) -> Tensor | None:
        return self.whole.known

    def free(self, finished: Tensor) -> Tensor | None:
        return self.whole.free(finished)

    def select(self, items: Sequence[int]) -> Tiled:
        return replace(self, whole=self.whole.select(items))

    def start(self, run: Run, latent: Tensor) -> Constraint:
        return TiledConstraint(self, run, latent)

    def finish(self, picture: Tensor) -> Tensor:
        finished = self.tiles.blended(
            self.whole.within(box).finish(picture[(..., *box)].to(self.device)).to(picture.device)
            for box in self.tiles.boxes()
        ).clamp_(0, 1)
        # Blending rounds.
        return (
            finished
            if self.known is None
            else self.whole.guess.to(finished).where(self.known.to(finished) == 1, finished)
        )

    def report(self, picture: Tensor, item: int) -> Verdict:
        return self.whole.report(picture, item)


class TiledConstraint(Constraint):
    """Starts each tile's constraint anew at every step. Only its `Memory` lasts."""

    def __init__(self, goal: Tiled, run: Run, latent: Tensor) -> None:
        self.tiles, self.run, self.latent = goal.tiles, run, latent
        boxes = zip(goal.tiles.boxes(), goal.tiles.boxes(run.codec.cell), strict=True)
        self.parts = [(goal.whole.within(pixels), (..., *cells), Memory()) for pixels, cells in boxes]

    def settled(self, sigma: float) -> Tensor | None:
        return None if self._started(0).settled(sigma) is None else self.latent

    def correction(self, step: Step) -> Correction:
        found = []
        for place, (_, cells, _) in enumerate(self.parts):
            constraint = self._started(place)
            found.append(
                constraint.correction(Step(step.sigma, step.next_sigma, step.denoised[cells], constraint.run.codec))
            )
        delta, weight, keep, drawn = (
            self.tiles.blended(each, self.run.codec.cell) for each in zip(*found, strict=True)
        )
        return Correction(delta, weight, keep.clamp(max=1), drawn)

    def _started(self, place: int) -> RestorationConstraint:
        goal, cells, memory = self.parts[place]
        return goal.start(
            replace(self.run, codec=self.run.codec.for_part(goal.guess.shape[-2:])), self.latent[cells], memory
        )

"""Restoring a video. Frames lie along the batch axis, and are taken a few at a time, so that memory does not grow."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...steering.goal import Constraint, Correction, PictureGoal, Verdict
from ...steering.run import Run
from ...steering.step import Step
from ...steering.timing import Timing
from .inpainting import Inpainting
from .observation import Memory
from .restoration import Restoration


@dataclass(frozen=True)
class Video(PictureGoal):
    """A goal with an item for each frame. Its pixels stay where they are, and visit `device` in parts."""

    whole: Inpainting | Restoration
    timing: Timing
    device: torch.device

    @property
    def known(self) -> Tensor | None:
        return self.whole.known

    def free(self, finished: Tensor) -> Tensor | None:
        return self.whole.free(finished)

    def start(self, run: Run, latent: Tensor) -> Constraint:
        return SegmentedConstraint(self, run, latent)

    def finish(self, picture: Tensor) -> Tensor:
        finished = torch.empty_like(picture)
        for place, frame in enumerate(picture.split(1)):
            finished[place] = self.whole.part(slice(place, place + 1)).finish(frame.to(self.device))[0]
        return finished

    def report(self, picture: Tensor, item: int) -> Verdict:
        return self.whole.part(slice(item, item + 1)).report(picture, 0)


class SegmentedConstraint(Constraint):
    """Starts each segment's constraint anew at every step. Only its `Memory` lasts."""

    def __init__(self, goal: Video, run: Run, latent: Tensor) -> None:
        self.run, self.latent = run, latent
        self.parts = [(segment, goal.whole.part(segment.frames), Memory()) for segment in goal.timing.segments()]

    def correction(self, step: Step) -> Correction:
        found = []
        for segment, goal, memory in self.parts:
            run = replace(self.run, codec=self.run.codec.for_segment(segment))
            own = Step(step.sigma, step.next_sigma, step.denoised[segment.latents], run.codec)
            correction = goal.start(run, self.latent[segment.latents], memory).correction(own)
            found.append([each[segment.context :] for each in correction])
        return Correction(*map(torch.cat, zip(*found, strict=True)))

"""Video. Frames lie along the batch axis, and a goal takes a few at a time, so that its memory does not grow."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .goal import Cost, Goal, Pull, Verdict
from .protocols import Run, Segment, Step

OWN, CONTEXT = 6, 2  # latent frames in a segment, and those before it that a causal VAE must see


class Timing(NamedTuple):
    """The first latent frame holds one frame, and each later one `stride`."""

    frames: int = 1
    stride: int = 1

    @property
    def latents(self) -> int:
        return 1 - (1 - self.frames) // self.stride

    def padded(self, frames: Tensor) -> Tensor:
        """The last frame is repeated until the last latent frame is full."""
        missing = (1 - self.frames) % self.stride
        return torch.cat([frames, frames[-1:].expand(missing, -1, -1, -1)]) if missing else frames

    def grouped(self, planes: Tensor) -> Tensor:
        """The mean over each latent frame."""
        if self.frames == 1:
            return planes
        return torch.cat([planes[:1], self.padded(planes)[1:].unflatten(0, (-1, self.stride)).mean(1)])

    def of(self, segment: Segment) -> "Timing":
        return Timing(segment.frames.stop - segment.frames.start, self.stride)

    def segments(self) -> list[Segment]:
        found = []
        for own in [0, *range(OWN + CONTEXT, self.latents, OWN)]:
            first = max(0, own - CONTEXT)
            end = min(first + OWN + CONTEXT, self.latents)
            frames = slice(self.stride * first, min(self.frames, self.stride * (end - 1) + 1))
            found.append(Segment(frames, slice(first, end), own - first))
        return found


STILL = Timing()


class Divisible(Protocol):
    def part(self, frames: slice) -> Goal: ...


@dataclass(frozen=True)
class Clip(Goal):
    """A goal with an item for each frame. Its pixels stay where they are, and visit `device` in parts."""

    whole: Divisible
    timing: Timing
    device: torch.device

    @property
    def rank(self) -> tuple[int, ...]:
        return self._frame(0).rank

    @property
    def known(self) -> Tensor | None:
        return self.whole.part(slice(None)).known

    def for_video(self, frames: int) -> Goal:
        return self

    def start(self, run: Run, latent: Tensor) -> Cost:
        return ClipCost(self, run, latent)

    def finish(self, picture: Tensor) -> Tensor:
        finished = torch.empty_like(picture)
        for place, frame in enumerate(picture.split(1)):
            finished[place] = self._frame(place).finish(frame.to(self.device))[0]
        return finished

    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        return self._frame(item).report(picture, 0, taken)

    def _frame(self, place: int) -> Goal:
        return self.whole.part(slice(place, place + 1))


class ClipCost(Cost):
    """Starts each segment's cost anew at every step, and hands it what it remembered."""

    def __init__(self, goal: Clip, run: Run, latent: Tensor) -> None:
        self.run, self.latent = run, latent
        self.parts = [(segment, goal.whole.part(segment.frames)) for segment in goal.timing.segments()]
        self.memories: list[dict[str, Any]] = [{} for _ in self.parts]

    def pull(self, step: Step) -> Pull:
        pulls = [self._pull(step, *part, memory) for part, memory in zip(self.parts, self.memories, strict=True)]
        return Pull(*map(torch.cat, zip(*pulls, strict=True)))

    def _pull(self, step: Step, segment: Segment, goal: Goal, memory: dict[str, Any]) -> list[Tensor]:
        codec = self.run.codec.for_segment(segment)
        cost = goal.start(replace(self.run, codec=codec), self.latent[segment.latents])
        vars(cost).update(memory)
        pull = cost.pull(Step(step.level, step.next_level, step.estimate[segment.latents], codec))
        memory.update({name: value for name, value in vars(cost).items() if name in cost.remembers})
        assert pull
        return [each[segment.context :] for each in pull]

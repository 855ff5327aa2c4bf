"""The goal that a clip keeps its source's colours."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import Constraint, Correction, PictureGoal, Verdict
from ...steering.run import Run
from ...steering.step import Step
from ..resample import resize
from ..verdict import error_verdict
from .tint import UNTINTED, match_colours, recoloured

THUMBNAIL = 48, 48
MOST_SOURCES = 16


@dataclass(frozen=True)
class ColourHold(PictureGoal):
    source: Tensor
    mask: Tensor | None
    """What does not count."""
    strength: float
    frames: int
    name = "Hold"

    def start(self, run: Run, latent: Tensor) -> Constraint:
        return ColourHoldConstraint(self)

    def finish(self, picture: Tensor) -> Tensor:
        # The sampler has done a partial correction already, and a second one would add to it.
        return corrected(picture, self.maps(resize(picture, THUMBNAIL))) if self.strength == 1 else picture

    def report(self, picture: Tensor, item: int) -> Verdict:
        wanted = corrected(picture, self.maps(resize(picture, THUMBNAIL), item))
        return error_verdict("Hold: its colours are off by {}.", picture - wanted)

    @cached_property
    def _thumbnails(self) -> list[Tensor]:
        """Of the source, and of what counts in it."""
        source = resize(self.source, THUMBNAIL)
        weight = torch.ones_like(source[:, :1]) if self.mask is None else 1 - resize(self.mask, THUMBNAIL)
        return [part.expand(max(len(source), len(weight)), -1, -1, -1) for part in (source, weight)]

    def maps(self, thumbnails: Tensor, first: int = 0) -> Tensor:
        """A colour map for each frame. They lie on a line in time: drift creeps, and what comes and goes is content.

        A source as long as the clip is compared frame by frame, and any other as a whole.
        """
        source, weight = self._thumbnails
        maps = []
        gap = math.ceil(len(source) / MOST_SOURCES)
        for place, frame in enumerate(thumbnails.cpu().split(1), first):
            chosen = slice(place, place + 1) if len(source) == self.frames else slice(None, None, gap)
            picture, wanted, counted = (
                torch.cat(part.split(1), 2)
                for part in (frame.expand_as(source[chosen]), source[chosen], weight[chosen])
            )
            maps.append(match_colours(picture, wanted, counted, torch.ones(3, 3)).flatten())
        return UNTINTED.lerp(_line(torch.stack(maps)).view(-1, 3, 4), self.strength)


def _line(values: Tensor) -> Tensor:
    """The straight line through rows with the least absolute error."""
    basis, weight = F.pad(torch.linspace(-1, 1, len(values))[:, None], (0, 1), value=1), torch.ones(len(values), 1)
    for _ in range(20):
        line = basis @ torch.linalg.pinv(weight * basis) @ (weight * values)
        weight = ((values - line).norm(dim=1, keepdim=True) + 1e-4) ** -0.5
    return line


def corrected(frames: Tensor, maps: Tensor) -> Tensor:
    result = torch.empty_like(frames)
    for place, colour in enumerate(maps):
        result[place] = recoloured(frames[place, None], colour)[0].clamp(0, 1)
    return result


@dataclass
class ColourHoldConstraint(Constraint):
    goal: ColourHold

    def correction(self, step: Step) -> Correction | None:
        if step.next_sigma > 0:
            return None
        parts = [(each, step.codec.for_segment(each)) for each in step.codec.segments()]
        thumbnails = torch.empty(parts[-1][0].frames.stop, 3, *THUMBNAIL)
        for segment, codec in reversed(parts):  # so that each segment's own frames replace the next one's context
            thumbnails[segment.frames] = resize(codec.decode(step.denoised[segment.latents]).clamp(0, 1), THUMBNAIL)
        maps, deltas, none = self.goal.maps(thumbnails), [], step.denoised.new_zeros(())
        for segment, codec in parts:
            frames = codec.decode(step.denoised[segment.latents]).clamp(0, 1)
            deltas.append(
                (codec.encode(corrected(frames, maps[segment.frames])) - codec.encode(frames))[segment.context :]
            )
        return Correction(torch.cat(deltas), none, none + 1, none)

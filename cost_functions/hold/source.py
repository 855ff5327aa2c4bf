"""The goal of staying where the source is, and in its colours, apart from an intended change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...steering.goal import Constraint, Correction, PictureGoal, Verdict, selected
from ...steering.run import Run
from ...steering.step import Step
from ..masks import grow, paste
from ..resample import centred, resize
from ..verdict import error_verdict, item_of, percent
from .changes import changes
from .drift import UNMOVED, inverse, measure, warped
from .tint import UNTINTED, recoloured

MAX_CROP = 0.25  # the most of the source that a latent of another shape may cut off
LEAST_SHIFT = 0.15  # in pixels. Less is not worth the blur of resampling
Redraw = Callable[[Tensor], Tensor]
"""A picture's round trip through the VAE."""


class Held(NamedTuple):
    picture: Tensor
    free: Tensor
    """1 where the source was not put back. Like `error`, it is at the size at which the two were compared."""
    error: Tensor | None = None
    """What was left after the warp and the tint were undone. None if nothing was held."""
    shift: float = 0.0
    is_recoloured: bool = False


@dataclass(frozen=True)
class SourceHold(PictureGoal):
    source: Tensor
    mask: Tensor | None
    """What may change, at the source's size."""
    finds: bool
    """Whether other changes are looked for too."""
    colour: float
    geometry: float
    cell: int
    redraw: Redraw
    name = "Hold"

    def start(self, run: Run, latent: Tensor) -> Constraint:
        self._frame(run.codec.size)  # refuses a wrong shape before the steps
        return SourceHoldConstraint(self)

    def select(self, items: Sequence[int]) -> SourceHold:
        return replace(self, source=selected(self.source, items), mask=selected(self.mask, items))

    def finish(self, picture: Tensor) -> Tensor:
        if self._was_trimmed(picture.shape[-2:]):
            picture = centred(picture, self.source.shape[-2:])
        # The sampler has done a partial correction already, and a second one would add to it.
        return self.corrected(picture) if self.colour == self.geometry == 1 else picture

    def free(self, finished: Tensor) -> Tensor:
        found = []
        for item, picture in enumerate(finished.split(1)):
            source, mask = self._framed(picture, item)
            if self.finds:  # where the source was not put back
                mask = ((resize(picture, source.shape[-2:], "bicubic") - source).abs().amax(1, True) > 1e-3).float()
                mask = 1 - grow(1 - grow(mask, 1), 1)
            assert mask is not None
            found.append(resize(mask, picture.shape[-2:]))
        return torch.cat(found)

    def report(self, picture: Tensor, item: int) -> Verdict:
        held = self._held(picture, item)
        if held.error is None:
            return Verdict(
                "Hold held nothing: too little of the source is left to go by.", torch.zeros_like(picture[:, :1])
            )
        text = f"Hold: the picture lies within {held.shift:.1f} pixels of its source. "
        text += "Its colours are new, and were left alone. " * held.is_recoloured
        claim = f"{percent(held.free > 0)} counts as changed, and the rest is off by {{}}."
        rest, misses, *_ = error_verdict(
            claim, held.error, held.free == 0, "All of it counts as changed, so no pixel was put back."
        )
        return Verdict(text + rest, resize(misses, picture.shape[-2:]))

    def corrected(self, pictures: Tensor) -> Tensor:
        return torch.cat([self._held(each, item).picture for item, each in enumerate(pictures.split(1))])

    def _framed(self, picture: Tensor, item: int) -> tuple[Tensor, Tensor | None]:
        """The part of the source and of the mask that the picture shows, at its size or smaller."""
        frame, size = self._frame(picture.shape[-2:]), picture.shape[-2:]

        def part(values: Tensor) -> Tensor:
            framed = centred(item_of(values, item, picture), frame)
            return resize(framed, size, "bicubic").clamp(0, 1) if frame[0] > size[0] else framed

        return part(self.source), None if self.mask is None else part(self.mask)

    def _was_trimmed(self, size: torch.Size) -> bool:
        return all(0 <= own - side < self.cell for own, side in zip(self.source.shape[-2:], size, strict=True))

    def _frame(self, size: torch.Size) -> tuple[int, int]:
        """The middle part of the source that a result of this size shows, as the host's scaling nodes crop."""
        height, width = self.source.shape[-2:]
        if self._was_trimmed(size):
            return size[0], size[1]
        zoom = min(height / size[0], width / size[1])
        if zoom**2 * size[0] * size[1] < (1 - MAX_CROP) * height * width:
            raise ValueError(
                f"The source to hold is {width} x {height}, but the latent is {size[1]} x {size[0]}, another shape. "
                "Give this node the picture that the latent shows."
            )
        return round(zoom * size[0]), round(zoom * size[1])

    def _held(self, picture: Tensor, item: int) -> Held:
        source, mask = self._framed(picture, item)
        size, whole = source.shape[-2:], torch.ones_like(source[:, :1])
        drift = measure(picture, source, whole if mask is None else 1 - mask)
        if drift is None and self.finds:
            return Held(picture, whole)
        found, tint = drift or (UNMOVED, UNTINTED)
        colour, shift = UNTINTED if tint is None else tint, _shift(found, picture)
        warp = UNMOVED.lerp(found, self.geometry) if self.geometry * _shift(found, source) > LEAST_SHIFT else None

        def undone(drifted: Tensor) -> tuple[Tensor, Tensor | None]:
            moved, covered = (drifted, None) if warp is None else warped(drifted, warp)
            return recoloured(moved, colour), covered

        matched, covered = undone(picture)
        small, free = resize(matched, size, "bicubic"), whole if mask is None or self.geometry < 1 else mask
        error = small - source
        if self.geometry == 1:
            inside = whole if covered is None else (resize(covered, size) > 0.999).float()
            if self.finds and tint is not None:
                drifted = recoloured(resize(source, picture.shape[-2:], "bicubic"), inverse(colour))
                redrawn = self.redraw((drifted if warp is None else warped(drifted, inverse(warp))[0]).clamp(0, 1))
                both = small, resize(undone(redrawn.to(picture.device))[0], size, "bicubic")
                seen, usual = (source.lerp(each, inside) for each in both)
                free = changes(seen, source, usual).maximum(0 * whole if mask is None else mask)
            elif self.finds:
                free = whole
            matched = _with_low_frequencies(paste(source, 1 - free, small), matched)
        if self.colour < 1:
            matched = recoloured(matched, inverse(colour)).lerp(matched, self.colour)
        return Held(matched.clamp(0, 1), free, error, shift, tint is None)


def _shift(warp: Tensor, picture: Tensor) -> float:
    """The furthest that a pixel moves."""
    return float((warp - UNMOVED).abs().sum(1).max()) * max(picture.shape[-2:]) / 2


def _with_low_frequencies(small: Tensor, picture: Tensor) -> Tensor:
    """The picture with its own fine detail, made to shrink to `small`."""
    if small.shape == picture.shape:
        return small
    for _ in range(3):
        picture = picture + resize(small - resize(picture, small.shape[-2:], "bicubic"), picture.shape[-2:], "bicubic")
    return picture


@dataclass
class SourceHoldConstraint(Constraint):
    """Acts on the last step alone. An edit model copies from its reference at every step, so a state that is moved
    earlier gets both the moved edges and the copied ones."""

    goal: SourceHold

    def correction(self, step: Step) -> Correction | None:
        if step.next_sigma > 0:
            return None
        codec, none = step.codec, step.denoised.new_zeros(())
        goal = replace(self.goal, redraw=lambda picture: codec.decode(codec.encode(picture)).clamp(0, 1))
        corrected = goal.corrected(step.picture)
        latent = codec.encode(corrected)
        # Offsets what the VAE will do to it, which would otherwise pile up over chained edits.
        latent = 2 * latent - codec.encode(codec.decode(latent).clamp(0, 1))
        is_changed = (corrected != step.picture).flatten(1).any(1)[:, None, None, None]
        return Correction(is_changed * (latent - step.denoised), none, none, none)

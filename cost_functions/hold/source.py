"""The goal of staying where the source is, and in its colours, apart from an intended change."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...steering.goal import Constraint, Correction, Goal, Verdict
from ...steering.run import Run
from ...steering.step import Step
from ..masks import grow, paste
from ..resample import blur, centred, resize, shrink_to
from ..verdict import error_verdict, item_of
from .drift import UNMOVED, measure, recoloured, warped

SIDE = 256  # changes are looked for at this size
FAINT, TEXTURE = 0.012, 0.12  # what redrawing alone changes: a floor, and a share of the local contrast
MARGIN = 1 / 48  # of the side, round each change
MAX_CROP = 0.25  # the most of the source that a latent of another shape may cut off


@dataclass(frozen=True)
class SourceHold(Goal):
    source: Tensor
    mask: Tensor | None
    """What may change, at the source's size. None finds it."""
    colour: float
    geometry: float
    cell: int

    def start(self, run: Run, latent: Tensor) -> Constraint:
        self._frame(run.codec.size)  # refuses a wrong shape before the steps
        return SourceHoldConstraint(self)

    def finish(self, picture: Tensor) -> Tensor:
        if self._was_trimmed(picture.shape[-2:]):
            picture = centred(picture, self.source.shape[-2:])
        # The sampler has done a partial correction already, and a second one would add to it.
        return self.corrected(picture) if self.colour == self.geometry == 1 else picture

    def report(self, picture: Tensor, item: int) -> Verdict:
        source, mask = self._framed(picture, item)
        moved = _shift(measure(picture, source, _evidence(source, mask)).warp, picture)
        small = resize(picture, source.shape[-2:], "bicubic")
        free = _changes(small, source, torch.ones_like(source[:, :1])) if mask is None else mask
        claim = f"Hold: shifted by up to {moved:.1f} pixels. {float(free.mean()):.0%} counts as changed, and the rest"
        text, misses, _ = error_verdict(claim + " is off by {}.", small - source, 1 - free)
        return Verdict(text, resize(misses, picture.shape[-2:]))

    def corrected(self, pictures: Tensor) -> Tensor:
        return torch.cat(
            [self._correct(each, *self._framed(each, item)) for item, each in enumerate(pictures.split(1))]
        )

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

    def _correct(self, picture: Tensor, source: Tensor, mask: Tensor | None) -> Tensor:
        warp, colour = measure(picture, source, _evidence(source, mask))
        covered = torch.ones_like(source[:, :1])
        if self.geometry * _shift(warp, source) > 0.15:  # less is not worth the blur of resampling
            picture, covered = warped(picture, UNMOVED.lerp(warp, self.geometry))
        matched = recoloured(picture, colour)
        if self.geometry == 1:
            small = resize(matched, source.shape[-2:], "bicubic")
            free = _changes(small, source, resize(covered, source.shape[-2:])) if mask is None else mask
            matched = _with_low_frequencies(paste(source, 1 - free, small), matched)
        if self.colour < 1:
            inverse = torch.linalg.inv(torch.cat([colour, torch.eye(4)[3:]]))[:3]
            matched = recoloured(matched, inverse).lerp(matched, self.colour)
        return matched.clamp(0, 1)


def _evidence(source: Tensor, mask: Tensor | None) -> Tensor:
    return torch.ones_like(source[:, :1]) if mask is None else 1 - mask


def _shift(warp: Tensor, picture: Tensor) -> float:
    """The furthest that a pixel moves."""
    return float((warp - UNMOVED).abs().sum(1).max()) * max(picture.shape[-2:]) / 2


def _changes(picture: Tensor, source: Tensor, covered: Tensor) -> Tensor:
    """1 where two aligned pictures differ by more than redrawing explains, and round such places."""
    size = source.shape[-2:]
    picture, source, covered = (shrink_to(part, SIDE) for part in (picture, source, covered))

    def level(difference: Tensor) -> Tensor:
        return blur(difference.square().mean(1, keepdim=True), 1.5).sqrt()

    surprise = level(covered * blur(picture - source, 0.8)) / (FAINT + TEXTURE * level(source - blur(source, 3)))
    # A loose redrawing raises the bar, but only so far: a change to most of the picture is still a change.
    changed = (surprise > (3 * surprise.flatten().quantile(0.35)).clamp(2, 3.5)).float()
    radius = max(1, round(MARGIN * max(source.shape[-2:])))
    feathered = 2.2 * blur(grow(changed, radius), radius / 2) - 0.1
    return resize(feathered, size).clamp(0, 1)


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
        latent = codec.encode(self.goal.corrected(step.picture))
        # Offsets what the VAE will do to it, which would otherwise pile up over chained edits.
        latent = 2 * latent - codec.encode(codec.decode(latent).clamp(0, 1))
        return Correction(latent - step.denoised, none, none, none)

"""The goal for a picture that was blurred, shrunk, made grey or made noisy, with or without a mask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import Constraint, Correction, PictureGoal, Verdict, selected
from ...steering.run import Run
from ...steering.step import Step
from ...steering.tiles import Box
from ..masks import held, paste
from ..resample import blur, resize
from ..verdict import error_verdict, item_of
from .observation import Memory, Observation
from .projector import Projector
from .repair import Repair


@dataclass(frozen=True)
class Restoration(PictureGoal):
    """Met when the picture's projection is the guess."""

    observation: Observation
    repairs: Sequence[Repair]
    guess: Tensor
    given: Tensor | None = None
    """Where the user said that it is known, strays included."""

    @cached_property
    def known(self) -> Tensor | None:
        found = [repair.fixed for repair in self.repairs]
        if all(each is None for each in found):
            return None
        return torch.cat([torch.zeros_like(self.guess[:1, :1]) if each is None else each for each in found])

    def free(self, finished: Tensor) -> Tensor | None:
        if self.known is not None or not self.observation.masked:
            return super().free(finished)
        return 1 - self._given()

    def _given(self) -> Tensor:
        given = self.observation.known if self.given is None else self.given
        return F.interpolate(given, scale_factor=self.observation.operators[0].scale)

    def select(self, items: Sequence[int]) -> Restoration:
        repairs = [self.repairs[item] for item in items]
        return Restoration(
            self.observation.select(items), repairs, self.guess[list(items)], selected(self.given, items)
        )

    def part(self, frames: slice) -> Restoration:
        given = None if self.given is None else self.given[frames]
        return Restoration(self.observation.part(frames), self.repairs[frames], self.guess[frames], given)

    def within(self, box: Box) -> Restoration:
        """The box must begin on a pixel of the input."""
        seen, scale = self.observation, self.observation.operators[0].scale
        down, across = (slice(span.start // scale, span.stop // scale) for span in box)
        small = ..., down, across
        seen, given = replace(seen, values=seen.values[small], known=seen.known[small]), self.given
        repairs = [repair.within(box) for repair in self.repairs]
        return Restoration(seen, repairs, self.guess[(..., *box)], None if given is None else given[small])

    def start(self, run: Run, latent: Tensor, memory: Memory | None = None) -> RestorationConstraint:
        return RestorationConstraint(self, run, latent, memory or Memory())

    def projectors(self, device: torch.device) -> list[Projector]:
        known = held(self.observation.known.to(device), 1)
        parts = zip(self.repairs, self.guess.split(1), known.split(1), strict=True)
        return [Projector(*part, self.observation.masked) for part in parts]

    def finish(self, picture: Tensor) -> Tensor:
        pairs = zip(picture.split(1), cycle(self.projectors(picture.device)))
        completed = torch.cat([projector.completed(each) for each, projector in pairs])
        if not self.observation.masked:
            return completed
        given = self._given().to(picture.device)
        return paste(completed, given + (given == 0), picture)  # what is grey was let go

    def report(self, picture: Tensor, item: int) -> Verdict:
        item %= len(self.repairs)
        seen, repair = self.observation.part(slice(item, item + 1)).to(picture.device), self.repairs[item]
        error = seen.degraded(picture) - seen.values
        if repair.fixed is not None:
            plain = F.avg_pool2d(picture - item_of(self.guess, item, picture), seen.operators[0].scale)
            error = error.lerp(plain, F.avg_pool2d(repair.fixed.to(picture.device), seen.operators[0].scale))
        claim = f"Restore: {repair.diagnosis.text} Damaged again, the result is off your input by {{}}."
        text, misses, *_ = error_verdict(claim, error, seen.known == 1, "Restore: the mask covers all of it.")
        return Verdict(text, resize(misses, picture.shape[-2:]))


class RestorationConstraint(Constraint):
    """Δ = Enc(guess + dither) - Enc(W A Dec D + dither): DDNM's projection, through the VAE.

    A difference of encodings cancels the VAE's own error.
    """

    def __init__(self, goal: Restoration, run: Run, latent: Tensor, memory: Memory) -> None:
        self.goal, self.run, self.latent, self.memory = goal, run, latent, memory
        self.observation = goal.observation.to(latent.device)
        # A difference of blurred pictures holds less for a sharp one, the more tightly the VAE packs its pixels.
        self.trust: float = min(1, 2 * latent.shape[1] / run.codec.cell**2) ** (1 / 3)
        if any(operator.kernel is not None for operator in goal.observation.operators):
            self.trust = min(self.trust, 0.75)  # or repeated corrections pin down the frequencies that it half hides

    @cached_property
    def projectors(self) -> list[Projector]:
        return self.goal.projectors(self.latent.device)

    @cached_property
    def softness(self) -> Tensor:
        """Per cell, from 0 if the picture is only noisy to 1 if it is as blurred as by a 4x downscale."""
        plane = torch.ones_like(self.goal.guess[:1, :1], device=self.latent.device)
        sizes = (operator.resolution for operator in self.goal.observation.operators)
        return self.run.codec.cells(torch.cat([min(1, (size - 1) / 3) * plane for size in sizes]))

    @cached_property
    def dither(self) -> Tensor:
        white = torch.randn(self.goal.guess.shape[-2:], generator=torch.Generator().manual_seed(0))
        return self.run.settings.dither * white.to(self.latent.device)

    def settled(self, sigma: float) -> Tensor | None:
        return self.latent if self._is_early(sigma) and not self.observation.masked else None

    def _is_early(self, sigma: float) -> bool:
        is_drowned = sigma > self.run.settings.restore_from and self.run.next_sigma(sigma) > 0
        return is_drowned and not self.observation.operators[0].greyscale

    def correction(self, step: Step) -> Correction:
        settings, codec, last = self.run.settings, self.run.codec, step.next_sigma == 0
        known = self.observation.known_cells(codec, self.run.noise_left(step.sigma))
        if self._is_early(step.sigma):
            delta = self.latent - step.denoised
        elif not (last or self.memory.is_due(step, settings.restore_gap)):
            delta = torch.zeros_like(step.denoised)
        elif self.observation.operators[0].greyscale:
            early, pairs = step.next_sigma > settings.colour_until, zip(step.picture.split(1), cycle(self.projectors))
            coloured = torch.cat([projector.completed(each, early) for each, projector in pairs])
            delta = codec.encode(coloured) - step.denoised
        else:
            delta = self._projected(step)
        # No model call follows the last step to clean what it extrapolates.
        doubtful = 1 if self.observation.operators[0].greyscale else last * self.softness**2
        keep = (self.trust * settings.keep) ** ((step.sigma - step.next_sigma) / settings.restore_gap)
        in_hole = keep ** (self.run.first_sigma**4)  # as in inpainting
        return Correction(known * delta, known, in_hole + (keep - in_hole) * known, 1 - doubtful * known)

    def _projected(self, step: Step) -> Tensor:
        codec = self.run.codec
        if not self.memory.constants:
            flat = codec.cells(torch.cat([projector.flat() for projector in self.projectors]))
            self.memory.constants = [self._encode(self.goal.guess.to(self.latent.device)), flat]
        wanted, flat = self.memory.constants
        seen = torch.cat([projector(each) for each, projector in zip(step.picture.split(1), cycle(self.projectors))])
        delta = wanted - self._encode(seen)
        # Its error draws ripples, so the last step takes only the smooth part.
        careful = self.trust * delta if step.next_sigma > 0 else blur(delta, 0.4 / self.trust)
        delta = delta.lerp(careful, self.softness)
        # W A cannot see the grid that a drifting latent draws on a flat area. There the guess is the answer.
        return delta.lerp(self.latent - step.denoised, flat)

    def _encode(self, picture: Tensor) -> Tensor:
        return self.run.codec.encode((picture + self.dither).clamp(0, 1))

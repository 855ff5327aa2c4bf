"""The goal for a picture that was blurred, shrunk, made grey or made noisy, with or without a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import Tensor

from ...steering.goal import Goal, Pull, Verdict
from ...steering.protocols import Codec, Run, Step
from ..observation import Observation, ObservationCost
from ..resample import resize
from ..verdict import error_verdict, item_of
from .lens import Lens
from .repair import Repair

LOOK_GAP = 0.09
FIRST_LOOK = 0.88  # above this noise level, a sharp picture and its blurred guess look alike
LAST_COLOUR = 0.4  # under this noise level, a model no longer mends a wrong hue
DITHER = 0.045
KEEP = -0.4  # partly reversing the noise undoes the details that it, and not the observation, has just caused
LAST_GAIN = 0.8  # no model call follows the last correction to clean it


def _white(shape: torch.Size, device: torch.device) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


@dataclass(frozen=True)
class Restoration(Goal):
    """Met when the picture, seen through the lens, is the guess."""

    observation: Observation
    repairs: Sequence[Repair]
    guess: Tensor

    @property
    def rank(self) -> tuple[int, ...]:
        return (self.known is not None,)

    @cached_property
    def known(self) -> Tensor | None:
        if all(repair.kept is None for repair in self.repairs):
            return None
        none = torch.zeros_like(self.guess[:1, :1])
        return torch.cat([none if repair.kept is None else repair.kept for repair in self.repairs])

    def part(self, frames: slice) -> "Restoration":
        return Restoration(self.observation.part(frames), self.repairs[frames], self.guess[frames])

    def start(self, run: Run, latent: Tensor) -> "RestorationCost":
        return RestorationCost(self, run.codec, latent)

    def lenses(self, device: torch.device) -> list[Lens]:
        parts = zip(self.repairs, self.guess.split(1), self.observation.known.to(device).split(1), strict=True)
        return [Lens(*part, self.observation.masked) for part in parts]

    def finish(self, picture: Tensor) -> Tensor:
        pairs = zip(picture.split(1), cycle(self.lenses(picture.device)))
        return torch.cat([lens.completed(each) for each, lens in pairs])

    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        item %= len(self.repairs)
        seen, repair = self.observation.part(slice(item, item + 1)).to(picture.device), self.repairs[item]
        error = seen.degraded(picture) - seen.values
        if repair.kept is not None:
            plain = F.avg_pool2d(picture - item_of(self.guess, item, picture), seen.operators[0].scale)
            error = error.lerp(plain, F.avg_pool2d(repair.kept.to(picture.device), seen.operators[0].scale))
        claim = f"Restore: {repair.diagnosis.text} Damaged again, the result is off your input by {{}}."
        text, misses = error_verdict(claim, error, seen.known)
        return Verdict(text, resize(misses, picture.shape[-2:]))


class RestorationCost(ObservationCost):
    """Δ = Enc(guess + dither) - Enc(lens(Dec D) + dither).

    A difference of encodings cancels the VAE's own error. An encoder magnifies faint patterns in a smooth picture,
    leftover noise above all; under the same grain on both sides it answers in proportion.
    """

    remembers = "last_look", "target", "flat"

    def __init__(self, goal: Restoration, codec: Codec, latent: Tensor) -> None:
        super().__init__(goal.observation, codec, latent)
        self.goal = goal

    @cached_property
    def lenses(self) -> list[Lens]:
        return self.goal.lenses(self.latent.device)

    @cached_property
    def guess(self) -> Tensor:
        return self.goal.guess.to(self.latent.device)

    @cached_property
    def dither(self) -> Tensor:
        return DITHER * _white(self.guess.shape[-2:], self.latent.device)

    @cached_property
    def flat(self) -> Tensor:
        return self.codec.cells(torch.cat([lens.flat() for lens in self.lenses]))

    @cached_property
    def target(self) -> Tensor:
        return self._encode(self.guess)

    def _encode(self, picture: Tensor) -> Tensor:
        return self.codec.encode((picture + self.dither).clamp(0, 1))

    def pull(self, step: Step) -> Pull:
        known, last = self.observation.known_cells(self.codec, step.level), step.next_level == 0
        greyscale = self.observation.operators[0].greyscale
        if step.next_level > FIRST_LOOK and not greyscale:
            delta = self.latent - step.estimate
        elif not (last or self.look_is_due(step, LOOK_GAP)):
            delta = torch.zeros_like(step.estimate)
        elif greyscale:
            pairs = zip(step.picture.split(1), cycle(self.lenses))
            wanted = [lens.completed(each, step.next_level > LAST_COLOUR) for each, lens in pairs]
            delta = self.codec.encode(torch.cat(wanted)) - step.estimate
        else:
            seen = torch.cat([lens(each) for each, lens in zip(step.picture.split(1), cycle(self.lenses))])
            delta = (LAST_GAIN if last else 1) * (self.target - self._encode(seen))
            # The lens cannot see the grid that a drifting latent draws on a flat area. There the guess is the answer.
            delta = delta.lerp(self.latent - step.estimate, self.flat)
        return Pull(known * delta, known, KEEP * known)

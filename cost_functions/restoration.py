"""The goal for a picture that was blurred, shrunk, made grey or made noisy, with or without a mask."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..steering.goal import Goal, Pull, Verdict
from ..steering.protocols import Codec, Run, Step
from .fill import fill
from .observation import Observation, ObservationCost
from .resample import resize, shrink_to
from .shrinkage import shrink
from .verdict import error_verdict, item_of
from .wiener import Wiener

LOOK_GAP = 0.09
FIRST_LOOK = 0.88  # above this noise level, a sharp picture and its blurred guess look alike
DITHER = 0.045
KEEP = -0.4  # partly reversing the noise undoes the details that it, and not the observation, has just caused
FLAT = 0.0035  # where the finest detail that survives is fainter than this, none finer is invented
LAST_GAIN = 0.8  # no model call follows the last correction to clean it


def _white(shape: torch.Size, device: torch.device) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


def _detail(picture: Tensor, size: float) -> Tensor:
    """The power of what is about `size` pixels across, or finer."""
    coarse = resize(shrink_to(picture, max(picture.shape[-2:]) / size), picture.shape[-2:])
    return (picture - coarse).square().mean(1, keepdim=True)


class Lens:
    """Shows a picture as it would look if degraded like the observation and then restored without a model."""

    def __init__(self, observation: Observation, noise: Tensor) -> None:
        self.observation = observation
        self.inverse = Wiener(observation.operator, observation.values, noise.to(observation.values.device))

    def __call__(self, picture: Tensor) -> Tensor:
        degraded = self.observation.operator(picture)
        return self.inverse(fill(degraded, self.observation.known) if self.observation.masked else degraded).expand_as(
            picture
        )


@dataclass(frozen=True)
class Restoration(Goal):
    """Met when the picture, seen through the lens, is the guess."""

    observation: Observation
    noise: Tensor
    """The standard deviation per item, shaped (batch, 1, 1, 1)."""
    guess: Tensor

    @classmethod
    def of(cls, observation: Observation, noise: Tensor, device: torch.device) -> "Restoration":
        """Works out the guess on `device`, an item at a time, and keeps it beside the observation."""
        operator, (count, channels, height, width) = observation.operator.to(device), observation.values.shape
        white = _white(observation.values.shape[1:], device)
        guess = observation.values.new_empty(count, channels, operator.scale * height, operator.scale * width)
        for item in range(count):
            values, level = observation.values[item, None].to(device), noise[item, None].to(device)
            inverse = Wiener(operator, values, level)
            guess[item] = shrink(inverse(values), inverse(level * white), operator.scale)[0]
        return cls(observation, noise, guess.expand(-1, 3, -1, -1))

    def part(self, frames: slice) -> "Restoration":
        return Restoration(self.observation.part(frames), self.noise[frames], self.guess[frames])

    def start(self, run: Run, latent: Tensor) -> "RestorationCost":
        return RestorationCost(self, run.codec, latent)

    def finish(self, picture: Tensor) -> Tensor:
        lens = Lens(self.observation.to(picture.device), self.noise)
        return (picture + self.guess.to(picture.device) - lens(picture)).clamp(0, 1)

    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        seen, size = self.observation.to(picture.device), picture.shape[-2:]
        error = seen.operator(picture) - item_of(seen.values, item, picture)
        noise = 255 * float(item_of(self.noise, item, picture))
        claim = f"Restore: damaged again, it is off your input by {{}}. The input's own noise is {noise:.1f}."
        text, misses = error_verdict(claim, error, item_of(seen.known, item, picture))
        return Verdict(text, resize(misses, size))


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
    def lens(self) -> Lens:
        return Lens(self.observation, self.goal.noise)

    @cached_property
    def guess(self) -> Tensor:
        return self.goal.guess.to(self.latent.device)

    @cached_property
    def dither(self) -> Tensor:
        return DITHER * _white(self.guess.shape[-2:], self.latent.device)

    @cached_property
    def flat(self) -> Tensor:
        operator = self.goal.observation.operator
        power = self.codec.cells(_detail(self.guess, max(2, operator.resolution)))
        return (not operator.greyscale) / (1 + power / FLAT**2)

    @cached_property
    def target(self) -> Tensor:
        return self._encode(self.guess)

    def _encode(self, picture: Tensor) -> Tensor:
        return self.codec.encode((picture + self.dither).clamp(0, 1))

    def pull(self, step: Step) -> Pull:
        known, last = self.observation.known_cells(self.codec, step.level), step.next_level == 0
        if step.next_level > FIRST_LOOK and not self.observation.operator.greyscale:
            delta = self.latent - step.estimate
        elif last or self.look_is_due(step, LOOK_GAP):
            delta = (LAST_GAIN if last else 1) * (self.target - self._encode(self.lens(step.picture)))
            # The lens cannot see the grid that a drifting latent draws on a flat area. There the guess is the answer.
            delta = delta.lerp(self.latent - step.estimate, self.flat)
        else:
            delta = torch.zeros_like(step.estimate)
        return Pull(known * delta, known, KEEP * known)

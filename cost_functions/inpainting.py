"""The goal for a picture that is intact outside a mask."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from ..steering.goal import Goal, Pull, Verdict
from ..steering.protocols import Codec, Run, Step
from .fill import paste
from .observation import Observation, ObservationCost
from .verdict import error_verdict, item_of

LOOK_GAP = 0.22
CONTEXT = 8  # cells round the hole that pass through the VAE with it
KEEP_KNOWN = 0.87  # a known cell's noise remembers past corrections; under 1, they cannot pile up
CHURN = 4  # fresh noise lets the hole adapt to its surroundings

Span = tuple[int, int]


def _hole(unknown: Tensor) -> tuple[Span, Span]:
    rows, columns = (unknown.any(axis).nonzero().flatten().tolist() or [0] for axis in (1, 0))
    return (rows[0], rows[-1]), (columns[0], columns[-1])


@dataclass(frozen=True)
class Inpainting(Goal):
    observation: Observation
    holes: list[tuple[Span, Span]]
    """Per item, the first and last row and column that are not wholly known."""
    is_exact = True

    @classmethod
    def of(cls, observation: Observation) -> "Inpainting":
        return cls(observation, [_hole(each) for each in observation.known[:, 0] < 1])

    def part(self, frames: slice) -> "Inpainting":
        """With one hole for all of them. Where nothing is known, there is no rim to follow."""
        seen = self.observation.part(frames)
        return Inpainting(seen, [_hole((seen.known.amin(0)[0] < 1) & seen.known.any())])

    @property
    def guess(self) -> Tensor:
        return self.observation.values

    @property
    def known(self) -> Tensor:
        return self.observation.known

    def start(self, run: Run, latent: Tensor) -> "InpaintingCost":
        return InpaintingCost(self, run.codec, latent)

    def finish(self, picture: Tensor) -> Tensor:
        return paste(self.guess.to(picture.device), self.known.to(picture.device), picture)

    def report(self, picture: Tensor, item: int, taken: list[Tensor]) -> Verdict:
        claim = "Inpaint: the kept part is off by {} until Exact decode puts it back."
        return error_verdict(claim, picture - item_of(self.guess, item, picture), item_of(self.known, item, picture))


class Window:
    """One item's hole and its surroundings. The rest of the picture never has to pass through the VAE again."""

    def __init__(self, observation: Observation, codec: Codec, items: slice, hole: tuple[Span, Span]) -> None:
        spans = [(max(0, first // codec.cell - CONTEXT), last // codec.cell + CONTEXT + 1) for first, last in hole]
        self.cells = (items, slice(None), *(slice(*span) for span in spans))
        self.pixels = pixels = (
            items,
            slice(None),
            *(slice(codec.cell * first, codec.cell * end) for first, end in spans),
        )
        self.observation = replace(observation, values=observation.values[pixels], known=observation.known[pixels])
        self.codec = codec.for_part(self.observation.values.shape[-2:])

    def encoded(self, step: Step) -> Tensor:
        """With the estimate in the hole."""
        drawn = step.picture[self.pixels] if step.is_shared else self.codec.decode(step.estimate[self.cells])
        return self.codec.encode(paste(self.observation.values, self.observation.known, drawn.clamp(0, 1)))


class InpaintingCost(ObservationCost):
    remembers = "last_look", "target", "guesses"

    def __init__(self, goal: Inpainting, codec: Codec, latent: Tensor) -> None:
        super().__init__(goal.observation, codec, latent)
        self.target = latent
        self.windows = [
            Window(self.observation, codec, slice(item, item + 1) if len(goal.holes) > 1 else slice(None), hole)
            for item, hole in enumerate(goal.holes)
        ]

    @cached_property
    def guesses(self) -> list[Tensor]:
        return [window.codec.encode(window.observation.values) for window in self.windows]

    def held(self, step: Step) -> Tensor:
        return self.observation.known_cells(self.codec, step.level)

    def pull(self, step: Step) -> Pull:
        next_level = step.next_level
        if next_level > 0 and self.look_is_due(step, LOOK_GAP):
            # Cells on the rim encode both sides of it, so their target must follow what grows in the hole.
            self.target = self.latent.expand_as(step.estimate).clone()
            for window, guess in zip(self.windows, self.guesses, strict=True):
                self.target[window.cells] += window.encoded(step) - guess  # a difference cancels what cropping does
        known = self.held(step)
        keep_hole = step.churned(CHURN)
        # Overshooting at high noise makes the model heed known cells that it would take for noise.
        delta = (1 + next_level) * known * (self.target - step.estimate)
        return Pull(delta, known, keep_hole + (KEEP_KNOWN - keep_hole) * known)

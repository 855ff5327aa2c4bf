"""The goal for a picture that is intact outside a mask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...steering.goal import Constraint, Correction, PictureGoal, Verdict, selected
from ...steering.run import Run
from ...steering.step import Step
from ..masks import bounds, grow, held, paste, solid
from ..verdict import error_verdict, item_of
from .observation import Memory, Observation


@dataclass(frozen=True)
class Inpainting(PictureGoal):
    observation: Observation
    """With a stand-in for the hole and for the strays on its rim."""
    picture: Tensor
    given: Tensor
    """The user's own picture, and where it is known."""
    holes: list[tuple[slice, slice]]
    """Per item, the rows and columns that are not wholly known."""
    note: str = ""
    """What was measured, if that found nothing else to restore."""
    name, is_exact = "Inpaint", True

    @classmethod
    def of(cls, observation: Observation, picture: Tensor, given: Tensor) -> Inpainting:
        return cls(observation, picture, given, [bounds(each < 1) for each in observation.known])

    def select(self, items: Sequence[int]) -> Inpainting:
        parts = self.observation.select(items), selected(self.picture, items), selected(self.given, items)
        return replace(self.of(*parts), note=self.note)

    def part(self, frames: slice) -> Inpainting:
        """With one hole for all of them. Where nothing is known, there is no rim to follow."""
        seen = self.observation.part(frames)
        return Inpainting(seen, self.picture[frames], self.given[frames], [bounds((seen.known < 1) & seen.known.any())])

    @property
    def guess(self) -> Tensor:
        return self.observation.values

    @property
    def known(self) -> Tensor:
        return self.given

    def start(self, run: Run, latent: Tensor, memory: Memory | None = None) -> InpaintingConstraint:
        return InpaintingConstraint(self, run, latent, memory or Memory())

    def finish(self, picture: Tensor) -> Tensor:
        seen, device = self.observation, picture.device
        pasted = paste(seen.values.to(device), seen.known.to(device), picture)
        return self.picture.to(device).where(self.given.to(device) == 1, pasted)

    def report(self, picture: Tensor, item: int) -> Verdict:
        error, known = picture - item_of(self.picture, item, picture), item_of(self.known, item, picture)
        claim = "Inpaint: the kept part is off by {} until Exact decode puts it back." + self.note
        return error_verdict(claim, error, known == 1, "Inpaint: the mask is nowhere black, so no pixel is kept.")


class Window:
    """One item's hole and its surroundings. The rest of the picture never has to pass through the VAE again."""

    def __init__(self, observation: Observation, run: Run, items: slice, hole: tuple[slice, slice]) -> None:
        codec, context = run.codec, run.settings.inpaint_context
        spans = [(max(0, at.start // codec.cell - context), (at.stop - 1) // codec.cell + context + 1) for at in hole]
        self.cells = (items, slice(None), *(slice(*span) for span in spans))
        self.pixels = pixels = (
            items,
            slice(None),
            *(slice(codec.cell * first, codec.cell * end) for first, end in spans),
        )
        self.observation = replace(observation, values=observation.values[pixels], known=observation.known[pixels])
        self.codec = codec.for_part(self.observation.values.shape[-2:])

    def encoded(self, step: Step, noise_left: float) -> Tensor:
        """With D in the hole."""
        drawn = step.picture[self.pixels] if step.is_shared else self.codec.decode(step.denoised[self.cells])
        known = held(self.observation.known, noise_left)
        return self.codec.encode(paste(self.observation.values, known, drawn.clamp(0, 1)))


class InpaintingConstraint(Constraint):
    """Δ = (1+s') m (Enc y - D): DDNM's projection, in latent space."""

    def __init__(self, goal: Inpainting, run: Run, latent: Tensor, memory: Memory) -> None:
        self.observation, self.run, self.latent, self.memory = goal.observation.to(latent.device), run, latent, memory
        self.windows = [
            Window(self.observation, run, slice(item, item + 1) if len(goal.holes) > 1 else slice(None), hole)
            for item, hole in enumerate(goal.holes)
        ]
        self.solid = run.codec.cells(solid(self.observation.known))
        area = max((down.stop - down.start) * (across.stop - across.start) for down, across in goal.holes)
        # Passes round a large hole cost most and matter least.
        self.gap = run.settings.inpaint_gap * (2 if area > 0.45 * goal.known[0, 0].numel() else 1)

    def known(self, sigma: float) -> Tensor:
        return self.observation.known_cells(self.run.codec, self.run.noise_left(sigma))

    def correction(self, step: Step) -> Correction:
        settings, memory, known = self.run.settings, self.memory, self.known(step.sigma)
        if step.next_sigma > 0 and memory.is_due(step, self.gap):
            # Cells on the rim encode both sides of it, so what is wanted of them must follow what grows in the hole.
            memory.constants = memory.constants or [each.codec.encode(each.observation.values) for each in self.windows]
            change = torch.zeros_like(step.denoised)
            for window, guess in zip(self.windows, memory.constants, strict=True):
                # A difference cancels what cropping does.
                change[window.cells] = window.encoded(step, self.run.noise_left(step.sigma)) - guess
            memory.wanted = self.latent + grow((known < 1).float(), 1) * change
        # A cell that is partly hole holds the stand-in too, and would make the model draw that. Specks do no such harm.
        if step.next_sigma > 0:
            known = known * (1 - self.solid) ** (3 if memory.wanted is None else 1)
        # Overshooting at high noise makes the model heed known cells that it would take for noise.
        wanted = self.latent if memory.wanted is None else memory.wanted
        delta = (1 + step.next_sigma) * known * (wanted - step.denoised)
        keep = settings.keep ** (self.run.first_sigma**4)  # renewed noise forgets what a low denoise is to keep
        return Correction(delta, known, torch.full_like(known, keep), 1 - known)

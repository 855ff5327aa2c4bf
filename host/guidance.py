"""The value on a FLOWCHEF_GUIDANCE socket: a chain of goals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.brief import Brief
from ..cost_functions.framing.frame import framed
from ..cost_functions.framing.stitch import Stitch
from ..cost_functions.multiview.goal import Multiview
from ..steering.goal import Goal, selected
from ..steering.run import Run
from ..steering.soft import SoftGoal
from ..steering.tiles import Tiles
from ..steering.timing import ONE_FRAME, Timing
from ..steering.trajectory import Aim, Method
from .codec import encode_stills, encode_video
from .images import WORKED, check_size


@dataclass(frozen=True)
class Canvas:
    """The picture that a goal starts from. It fixes the size of the result."""

    picture: Tensor
    samples: Tensor
    timing: Timing = ONE_FRAME
    start: Tensor | None = None
    """The latent for the sampler, if it is not `samples`."""
    tiles: Tiles | None = None
    """In which the model and the VAE take it."""

    @classmethod
    def of(cls, vae: VAE, picture: Tensor, timing: Timing, start: Tensor | None, tiles: Tiles | None) -> Canvas:
        def encode(values: Tensor) -> Tensor:
            if tiles:
                parts = (encode_stills(vae, values[(..., *box)]) for box in tiles.boxes())
                return tiles.blended(parts, vae.spacial_compression_encode())
            return encode_video(vae, values, timing) if timing.frames > 1 else encode_stills(vae, values)

        return cls(picture, encode(picture), timing, None if start is None else encode(start), tiles)

    @property
    def extent(self) -> str:
        return "{3} x {2}".format(*self.picture.shape) + f" with {self.timing.frames} frames" * (self.timing.frames > 1)

    @property
    def latent(self) -> Tensor:
        return self.samples if self.start is None else self.start

    def select(self, items: Sequence[int]) -> Canvas:
        picture, samples = selected(self.picture, items), selected(self.samples, items)
        return replace(self, picture=picture, samples=samples, start=selected(self.start, items))


@dataclass(frozen=True, eq=False)
class Link:
    """One goal of a chain, with what it needs of the host."""

    goal: Goal | SoftGoal
    strength: float
    vae: VAE
    canvas: Canvas | None = None
    batch: int = 1
    """How many different results the goal describes."""
    networks: tuple[Any, ...] = ()
    """To be loaded with the model."""
    prompts: tuple[object, ...] = ()
    """The conditionings that the model will be asked about."""
    needs_real_vae: bool = False
    """Whether an encoding becomes the result, so that no tiny autoencoder will do."""
    brief: Brief | None = None
    """What the goal was made from, for joining it to another."""
    idle: str = "its strength is 0"
    """Why it does not act, if `strength` is 0."""
    transparency: Tensor | None = None
    stitch: Stitch | None = None
    """What puts the canvas back, if that is not the user's whole picture."""

    @classmethod
    def of(cls, brief: Brief, vae: VAE) -> Link:
        unit = max(16, 2 * vae.spacial_compression_encode())  # models take cells in pairs
        working, stitch = framed(brief, unit)
        check_size(max(working.count, working.timing.frames), *working.size, WORKED)
        goal, guess = working.goal(vae.device, tiles := working.tiles(unit))
        canvas = Canvas.of(vae, guess, brief.timing, working.start(guess), tiles)
        prompts = tuple(each for region in brief.regions for each in (region.source, region.target) if each is not None)
        strength = brief.acts * (1.0 if brief.regions else brief.strength)
        idle = "its mask covers everything" if brief.strength and not brief.regions else cls.idle
        transparency = brief.transparency
        if transparency is not None and brief.hole is not None:  # what is repainted is opaque
            transparency = transparency * (1 - brief.hole)
        return cls(
            goal, strength, vae, canvas, len(canvas.samples), (), prompts, False, brief, idle, transparency, stitch
        )

    @property
    def rank(self) -> tuple[float, ...]:
        """Goals are taken in this order, however they were chained: the less exact first, and the soft ones last."""
        if isinstance(self.goal, SoftGoal):
            return 2, self.goal.mask is None, self.goal.loss.rank
        operator = self.brief and self.brief.hints.operator
        return self.goal.known is not None, *((-operator.resolution, not operator.greyscale) if operator else ())

    def select(self, items: Sequence[int]) -> Link:
        canvas, stitch = self.canvas and self.canvas.select(items), self.stitch and self.stitch.select(items)
        transparency = selected(self.transparency, stitch.items if stitch else items)
        goal = self.goal.select(items)
        return replace(self, goal=goal, canvas=canvas, batch=len(items), transparency=transparency, stitch=stitch)


@dataclass(frozen=True)
class Guidance:
    links: tuple[Link, ...] = ()
    published: Callable[[Sequence[Aim], Run], Method] | None = None
    """What makes a paper's method, in place of the default one."""

    @property
    def active(self) -> list[Link]:
        return sorted((link for link in self.links if link.strength > 0), key=lambda link: link.rank)

    @property
    def canvases(self) -> list[Canvas]:
        """Those of the goals that act, or else of the others."""
        return [link.canvas for link in self.active if link.canvas] or [
            link.canvas for link in self.links if link.canvas
        ]

    @property
    def has_turntable(self) -> bool:
        """Even one that does not act makes the batch its views."""
        return any(isinstance(link.goal, Multiview) for link in self.links)

    @property
    def stitch(self) -> Stitch | None:
        return next((link.stitch for link in self.active if link.stitch), None)

    @property
    def tiles(self) -> Tiles | None:
        return next((canvas.tiles for canvas in self.canvases if canvas.tiles), None)

    @property
    def latent(self) -> dict[str, Tensor]:
        return {"samples": self.canvases[-1].latent}

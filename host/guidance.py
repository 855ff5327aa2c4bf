"""The value on a FLOWCHEF_GUIDANCE socket: a chain of goals, which guidance nodes, ours and other packs', add to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.losses.function import Function
from ..steering.goal import Goal, Loss
from ..steering.run import Run
from ..steering.soft import SoftGoal
from ..steering.timing import ONE_FRAME, Timing
from ..steering.trajectory import Aim, Method
from .codec import encode_stills, encode_video
from .images import common_batch, to_mask


@dataclass(frozen=True)
class Canvas:
    """The picture that a goal starts from. It fixes the size of the result."""

    picture: Tensor
    samples: Tensor
    timing: Timing = ONE_FRAME

    @classmethod
    def of(cls, vae: VAE, picture: Tensor, timing: Timing = ONE_FRAME) -> "Canvas":
        samples = encode_video(vae, picture, timing) if timing.frames > 1 else encode_stills(vae, picture)
        return cls(picture, samples, timing)

    @property
    def extent(self) -> str:
        return "{3} x {2}".format(*self.picture.shape) + f" with {self.timing.frames} frames" * (self.timing.frames > 1)


@dataclass(frozen=True)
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

    @property
    def rank(self) -> tuple[int, ...]:
        """Goals are taken in this order, however they were chained: inexact, exact, then soft."""
        if isinstance(self.goal, SoftGoal):
            return 2, self.goal.mask is None, self.goal.loss.rank
        return (self.goal.known is not None,)


@dataclass(frozen=True)
class Guidance:
    links: tuple[Link, ...] = ()
    published: Callable[[Sequence[Aim], Run], Method] | None = None
    """What makes a paper's method, in place of the default one."""

    @property
    def canvases(self) -> list[Canvas]:
        return [link.canvas for link in self.links if link.canvas]

    @property
    def active(self) -> list[Link]:
        """The links that act, with those joined that cannot be met apart."""
        found: list[Link] = []
        for link in (link for link in self.links if link.strength > 0):
            for place, earlier in enumerate(found):
                if isinstance(earlier.goal, Goal) and (goal := earlier.goal.joined(link.goal)):
                    larger, strength = (
                        max(earlier, link, key=lambda each: each.batch),
                        max(earlier.strength, link.strength),
                    )
                    found[place] = replace(larger, goal=goal, strength=strength, prompts=earlier.prompts + link.prompts)
                    break
            else:
                found.append(link)
        return sorted(found, key=lambda link: link.rank)

    def then(self, other: "Guidance") -> "Guidance":
        both = Guidance(self.links + other.links, other.published or self.published)
        if len(sizes := dict.fromkeys(canvas.extent for canvas in both.canvases)) > 1:
            raise ValueError(
                f"Chained guidances must describe one size of result, but these are {' and '.join(sizes)}."
            )
        common_batch(**{f"guidance {place}": link.batch for place, link in enumerate(both.links, 1)})
        return both


Socket = Guidance | Mapping[str, Any]
"""What the socket may carry. docs/extending.md describes the mapping."""


def as_guidance(value: Socket | None) -> Guidance:
    if value is None or isinstance(value, Guidance):
        return value or Guidance()
    if not isinstance(value, Mapping) or not callable(value.get("loss")) or "vae" not in value:
        raise ValueError('A guidance from another pack must be a dict with a "loss" function and a "vae".')
    settings = {key: each for key, each in value.items() if key not in ("loss", "name")}
    return chain_loss(Function(value.get("name", "Custom goal"), value["loss"]), (), **settings)


def chain(earlier: Socket | None, link: Link) -> Guidance:
    return as_guidance(earlier).then(Guidance((link,)))


def chain_loss(
    loss: Loss,
    networks: tuple[Any, ...],
    vae: VAE,
    strength: float = 1.0,
    iterations: int = 0,
    start_percent: float = 0.0,
    end_percent: float = 1.0,
    mask: Tensor | None = None,
    guidance: Socket | None = None,
    batch: int = 1,
) -> Guidance:
    if start_percent >= end_percent:
        raise ValueError(f"start_percent ({start_percent}) must be less than end_percent ({end_percent}).")
    planes = to_mask(mask)
    batch = common_batch(goal=batch, mask=1 if planes is None else len(planes))
    goal = SoftGoal(loss, strength, iterations, (start_percent, end_percent), planes)
    return chain(guidance, Link(goal, float(strength > 0), vae, batch=batch, networks=networks))

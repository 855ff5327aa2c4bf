"""Adds goals to a chain, as guidance nodes do, ours and other packs'. Hard goals are joined as they come."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.brief import Brief
from ..cost_functions.hold.source import SourceHold
from ..cost_functions.joining import Conflict, both_holds, joined, with_hold
from ..cost_functions.losses.function import Function
from ..cost_functions.multiview.goal import Multiview
from ..steering.goal import Loss
from ..steering.soft import SoftGoal
from .guidance import Guidance, Link
from .images import common_batch, to_mask

Socket = Guidance | Mapping[str, Any]
"""What the socket may carry. docs/extending.md describes the mapping."""


def as_guidance(value: Socket | None) -> Guidance:
    if value is None or isinstance(value, Guidance):
        return value or Guidance()
    if not isinstance(value, Mapping) or not callable(value.get("loss")) or "vae" not in value:
        raise ValueError('A guidance from another pack must be a dict with a "loss" function and a "vae".')
    settings = {key: each for key, each in value.items() if key not in ("loss", "name")}
    return chain_loss(Function(value.get("name", "Custom goal"), value["loss"]), (), **settings)


def both(earlier: Guidance, later: Guidance) -> Guidance:
    return replace(reduce(chain, later.links, earlier), published=later.published or earlier.published)


def chain(earlier: Socket | None, link: Link) -> Guidance:
    guidance = as_guidance(earlier)
    if link in guidance.links:
        return guidance
    if link.brief:
        return chain_brief(guidance, link.brief, link.vae, link)
    _check_batch(guidance, link.batch)
    if isinstance(link.goal, Multiview) and guidance.has_turntable:
        raise Conflict(link.goal.name, f"a second {link.goal.name}", "a batch is one turntable. Keep one of them.")
    if isinstance(link.goal, SourceHold) and link.strength:
        for other in guidance.active:
            if isinstance(other.goal, SourceHold):
                larger = max(other, link, key=lambda each: each.batch)
                return _with(guidance, replace(larger, goal=both_holds(other.goal, link.goal)), other)
            if other.brief and other.brief.timing.frames == 1:
                brief = with_hold(other.brief, link.goal)
                guidance = guidance if brief is other.brief else _with(guidance, Link.of(brief, other.vae), other)
                return _with(guidance, _absorbed(link, brief))
    return _with(guidance, link)


def chain_brief(earlier: Socket | None, brief: Brief, vae: VAE, ready: Link | None = None) -> Guidance:
    """`ready` is its link, if that has been made."""
    guidance, is_still = as_guidance(earlier), brief.timing.frames == 1
    _check_batch(guidance, brief.count if is_still else 1)
    for other in guidance.active if brief.acts else ():
        if other.brief and (is_still or other.brief.count == brief.count) and (one := joined(other.brief, brief)):
            brief, guidance = one, replace(guidance, links=tuple(each for each in guidance.links if each is not other))
        elif isinstance(other.goal, SourceHold) and is_still:
            brief = with_hold(brief, other.goal)
            guidance = _with(guidance, _absorbed(other, brief), other)
    if views := [each for each in guidance.active if each.brief and brief.acts]:  # of one scene: they share one latent
        brief = replace(brief, may_crop=False)
        for other in (each for each in views if each.stitch):
            assert other.brief
            guidance = _with(guidance, Link.of(replace(other.brief, may_crop=False), other.vae), other)
    return _with(guidance, ready if ready and ready.brief is brief else Link.of(brief, vae))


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


def _absorbed(hold: Link, brief: Brief) -> Link:
    return replace(hold, strength=0, idle=f"{brief.name} keeps the picture in its place and colours already")


def _check_batch(guidance: Guidance, batch: int) -> None:
    counts = [
        *(link.brief.count if link.stitch and link.brief and link.batch > 1 else link.batch for link in guidance.links),
        batch,
    ]
    common_batch(**{f"guidance {place}": count for place, count in enumerate(counts, 1)})


def _with(guidance: Guidance, link: Link, without: Link | None = None) -> Guidance:
    result = replace(guidance, links=(*(each for each in guidance.links if each is not without), link))
    sizes = {each.canvas.extent: each.brief.name for each in result.active if each.canvas and each.brief}
    if len(sizes) > 1:
        raise ValueError(
            f"Chained guidances must describe one size of result, but {' and '.join(sizes.values())} give "
            f"{' and '.join(sizes)}."
        )
    return result

"""How guidance nodes, ours and other packs', add a goal to a chain."""

from collections.abc import Mapping
from typing import Any

from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.function import Function
from ..steering.wish import Objective, Wish
from .guidance import Guidance, Target
from .images import common_batch, to_mask

Socket = Guidance | Mapping[str, Any]
"""What a FLOWCHEF_GUIDANCE socket may carry. docs/extending.md describes the mapping."""


def as_guidance(value: Socket | None) -> Guidance:
    if value is None or isinstance(value, Guidance):
        return value or Guidance()
    if not isinstance(value, Mapping) or not callable(value.get("loss")) or "vae" not in value:
        raise ValueError('A guidance from another pack must be a dict with a "loss" function and a "vae".')
    settings = {key: each for key, each in value.items() if key not in ("loss", "name")}
    return add_wish(Function(value.get("name", "Custom goal"), value["loss"]), **settings)


def chain(earlier: Socket | None, target: Target) -> Guidance:
    return as_guidance(earlier).then(Guidance((target,)))


def add_wish(
    objective: Objective,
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
    wish = Wish(objective, strength, iterations, (start_percent, end_percent), planes)
    return chain(guidance, Target(wish, float(strength > 0), vae, batch=batch))

"""The report of a hard goal."""

import torch
from torch import Tensor

from ..steering.goal import Verdict
from .resample import blur

WORST = 0.15  # an error that is shown in full red


def error_verdict(claim: str, error: Tensor, counted: Tensor | None = None, otherwise: str = "") -> Verdict:
    """`claim` has a place for the RMS of `error` over the `counted` pixels. If there are none, it says `otherwise`."""
    counted = torch.ones_like(error[:, :1]) if counted is None else counted.to(error)
    power = error.square().mean(1, keepdim=True) * counted
    if not counted.any():
        return Verdict(otherwise, power)
    levels = 255 * float(power.sum() / counted.sum()) ** 0.5
    grade = "hard to see" if levels < 6 else "slight" if levels < 16 else "plain to see"
    return Verdict(claim.format(f"{levels:.1f} of 255 levels ({grade})"), blur(power, 1).sqrt() / WORST)


def item_of(values: Tensor, item: int, like: Tensor) -> Tensor:
    """One of a batch that may have been broadcast."""
    return values[item % len(values), None].to(like.device)


def percent(counted: Tensor) -> str:
    share = float(counted.float().mean())
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"

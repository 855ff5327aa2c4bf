"""The report of a hard goal."""

from torch import Tensor

from ..steering.goal import Verdict
from .resample import blur

WORST = 0.15  # an error that is shown in full red


def error_verdict(claim: str, error: Tensor, weight: Tensor | None = None) -> Verdict:
    """`claim` has a place for the RMS of `error` over the pixels where `weight` is 1."""
    power = error.square().mean(1, keepdim=True) * (1 if weight is None else weight.to(error))
    levels = 255 * float(power.mean() / (1 if weight is None else weight.mean().clamp(min=1e-9))) ** 0.5
    grade = "hard to see" if levels < 6 else "slight" if levels < 16 else "plain to see"
    return Verdict(claim.format(f"{levels:.1f} of 255 levels ({grade})"), blur(power, 1).sqrt() / WORST)


def item_of(values: Tensor, item: int, like: Tensor) -> Tensor:
    """One of a batch that may have been broadcast."""
    return values[item % len(values), None].to(like.device)

"""FlowChef's Algorithm 3: Algorithm 1, on a velocity that leans away from the source's prompt inside each mask."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from .presets import Column


def leaning(column: Column, progress: float, target: Tensor, source: Tensor) -> Tensor:
    """Equation 41, on D under each of the two prompts. `progress` is the share of the steps that are done."""
    return target + column.gain * (progress < column.until) * (target - source)


def pulled(columns: Sequence[Column], progress: float, masks: Sequence[Tensor]) -> Tensor | None:
    """Where equation 42 pulls D to the source: everywhere at first, then outside the masks, and at last nowhere."""
    if all(progress >= column.until for column in columns):
        return None
    free = (mask * (progress >= column.full_source) for mask, column in zip(masks, columns, strict=True))
    return 1 - reduce(torch.maximum, free)

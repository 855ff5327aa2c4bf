"""Finds what an edit is about, from where the model draws two prompts differently."""

import torch
from torch import Tensor

from ..steering.protocols import Flow, Question
from .resample import blur

LEVELS = (0.4, 0.5, 0.6, 0.7)  # higher, and the prompts disagree about the whole picture; lower, only about edges
AGREEMENT = 1e-5  # a mean square that rounding alone can cause


def find_region(flow: Flow, latent: Tensor, source: object, target: object, seed: int) -> Tensor:
    """1 at the cells that the edit is about, in two calls for each of `LEVELS`."""
    generator, power = torch.Generator().manual_seed(seed), torch.zeros_like(latent[:, :1])
    for level in LEVELS:
        x = latent.lerp(torch.randn(latent.shape[1:], generator=generator).to(latent.device), level)
        wanted, present = flow.at(level).ask(Question(x, target), Question(x, source))
        difference = (wanted - present).square().mean(1, keepdim=True)
        power += difference / (difference.mean((2, 3), keepdim=True) + AGREEMENT) / len(LEVELS)
    power = blur(power, min(power.shape[-2:]) / 16)
    return (power > split(power).clamp(min=0.5)).float()


def split(values: Tensor) -> Tensor:
    """Per item, the value half way between the means of those above it and those below."""
    threshold = values.mean((2, 3), keepdim=True)
    for _ in range(10):
        above = values > threshold
        means = [(values * side).sum((2, 3), True) / side.sum((2, 3), True).clamp(min=1) for side in (above, ~above)]
        threshold = (means[0] + means[1]) / 2
    return threshold

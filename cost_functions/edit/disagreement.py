"""Finds what an edit is about, from where the model draws two prompts differently."""

import torch
from torch import Tensor

from ...steering.run import Denoiser
from ..masks import split
from ..resample import blur

SIGMAS = (0.4, 0.5, 0.6, 0.7)  # higher, and the prompts disagree about the whole picture; lower, only about edges
AGREEMENT = 1e-5  # a mean square that rounding alone can cause


def find_region(denoiser: Denoiser, latent: Tensor, source: object, target: object) -> Tensor:
    """1 at the cells that the edit is about, in two calls for each of `SIGMAS`. Every run finds the same."""
    generator, power = torch.Generator().manual_seed(0), torch.zeros_like(latent[:, :1])
    for sigma in SIGMAS:
        x = latent.lerp(torch.randn(latent.shape[1:], generator=generator).to(latent.device), sigma)
        wanted, present = denoiser.at(sigma).ask((x, target), (x, source))
        difference = (wanted - present).square().mean(1, keepdim=True)
        power += difference / (difference.mean((2, 3), keepdim=True) + AGREEMENT) / len(SIGMAS)
    power = blur(power, min(power.shape[-2:]) / 16)
    return (power > split(power).clamp(min=0.5)).float()

"""Which of a seed's pictures a sampler is drawing. A model patch is not told the latent's `batch_index`."""

import torch
from torch import Tensor

from .guidance import Guidance

MOST = 64  # items that are looked through, beyond the batch's own
GLIMPSE = 8  # values that tell one item's noise from another's


def noise_items(noise: Tensor, seed: int) -> list[int]:
    """Each item's place in the host's noise for that seed. In any other noise, its place in the batch."""
    glimpses, items = noise.flatten(1)[:, :GLIMPSE].float().cpu(), dict[int, int]()
    generator = torch.Generator().manual_seed(seed)
    for item in range(len(noise) + MOST if glimpses.any() else 0):
        drawn = torch.randn(noise[0].numel(), generator=generator)[:GLIMPSE]
        items |= dict.fromkeys(((glimpses - drawn).abs().amax(1) < 0.02).nonzero().flatten().tolist(), item)
        if len(items) == len(noise):
            return [items[place] for place in range(len(noise))]
    return list(range(len(noise)))


def is_for_all(guidance: Guidance, latent: Tensor, items: list[int]) -> bool:
    """Whether a latent of one is meant for each item of the guidance's batch, and is not the first, picked out."""
    own = (canvas.latent for canvas in guidance.canvases)
    return items == [0] and not any(torch.equal(each[:1], latent.to(each)) and (each != each[:1]).any() for each in own)

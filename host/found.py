"""Brings the mask that an edit found from the sampler to the decode."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from ..cost_functions.edit.goal import Edit
from .codec import fold
from .guidance import Link

FOUND = "flowchef_found"  # its key in a LATENT, which the host's nodes hand on


def with_found_mask(link: Link, latent: dict[str, Any]) -> Link:
    """A stock sampler adds no key. After one, the mask is where the latent is no longer the source's."""
    if not (isinstance(link.goal, Edit) and link.goal.finds and link.canvas):
        return link
    samples, source, found = latent["samples"], link.canvas.samples, latent.get(FOUND)
    tolerance = max(1e-5, torch.finfo(samples.dtype).eps) * source.abs().max()
    cells = (fold(samples.to(source) - source).abs().amax(1, keepdim=True) > tolerance).float()
    is_lost = bool(cells.flatten(1).all(1).any())
    if found is not None and found.shape[1:] == cells.shape[1:] and (is_lost or link.goal.rest):
        cells = (
            found if len(found) == len(cells) else found[[each % len(found) for each in latent.get("batch_index", [0])]]
        )
    elif is_lost:
        raise ValueError(
            "The mask that Edit found did not come with this latent. Make the edit with the Steered sampler, "
            "which hands it on, or give Edit a mask."
        )
    height, width = link.canvas.picture.shape[-2:]
    mask = F.interpolate(cells.cpu(), scale_factor=link.vae.spacial_compression_encode())[..., :height, :width]
    return replace(link, goal=link.goal.with_found(mask))

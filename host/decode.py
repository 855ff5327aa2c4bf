"""The exact decode: the VAE's picture at the user's size, finished by each goal in turn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.framing.crops import size_of
from ..cost_functions.masks import blank, partly
from ..cost_functions.resample import centred, resize
from ..steering.goal import Goal
from .codec import decode_frames
from .fitting import extent, fitted
from .found import with_found_mask
from .guidance import Guidance, Link
from .images import to_image
from .packing import without_sound


def decode(guidance: Guidance, vae: VAE, latent: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """The IMAGE with every goal met, the MASK of what was free to change, and that of the input's transparency."""
    guidance = resolved(guidance, latent := without_sound(latent))
    for _, picture in finishing(guidance, vae, latent["samples"]):  # noqa: B007
        pass
    free = torch.ones(())
    for link in guidance.active:
        if isinstance(link.goal, Goal) and (own := link.goal.free(picture)) is not None:
            free = free.minimum(own.cpu())
    free = free.expand(picture[:, :1].shape)
    picture, free = guidance.stitch(picture.cpu(), free) if guidance.stitch else (picture, free.clone())
    clear = blank(*free.shape)
    for own in (link.transparency for link in guidance.links if link.transparency is not None):
        frames = torch.arange(len(picture)).clamp(max=len(own) - 1)  # new frames are as the last one
        clear = resize(own[frames], picture.shape[-2:]).clamp(0, 1)
    return to_image(picture).to(vae.output_device), free[:, 0], clear[:, 0]


def resolved(guidance: Guidance, latent: dict[str, Any]) -> Guidance:
    """For the items that a sampled latent holds, with the masks that were found."""
    samples = latent["samples"]
    guidance = fitted(guidance, samples, latent.get("batch_index"))
    if (batch := max((link.batch for link in guidance.active), default=0)) > len(samples):
        raise ValueError(
            f"The guidance has {batch} pictures and the latent has one, which does not say which it is. "
            "Pick it with Latent From Batch."
        )
    return replace(
        guidance, links=tuple(with_found_mask(each, latent) if each.strength else each for each in guidance.links)
    )


def finishing(guidance: Guidance, vae: VAE, samples: Tensor) -> Iterator[tuple[Link | None, Tensor]]:
    """Each link of a resolved guidance with the picture that it is about to finish, and last the finished picture."""
    if vae.latent_channels != samples.shape[1]:
        raise ValueError(f"The VAE reads {vae.latent_channels} channels, but the latent has {samples.shape[1]}.")
    (height, width), (frames, _) = extent(guidance, samples, vae)
    if tiles := guidance.tiles:  # like a video, it visits the device in parts
        boxes = zip(tiles.boxes(vae.spacial_compression_encode()), map(size_of, tiles.boxes()), strict=True)
        picture = tiles.blended(
            decode_frames(vae, samples[(..., *box)])[..., :down, :across] for box, (down, across) in boxes
        )
    else:
        picture = decode_frames(vae, samples)[..., :height, :width]
        picture = picture[:frames] if frames > 1 else picture.to(vae.device)
    for link in guidance.active:
        yield link, picture
        if isinstance(link.goal, Goal):
            finished = link.goal.finish(picture)
            if (
                guidance.canvases and finished.shape != picture.shape
            ):  # otherwise a goal may give back an edge that was trimmed
                finished = centred(finished, (height, width))
            picture = partly(finished, link.goal.known, picture, link.strength)
    yield None, picture

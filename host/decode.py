"""The exact decode: the VAE's picture at the user's size, finished by each goal in turn."""

from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.edit.goal import Edit
from ..cost_functions.resample import centred
from ..steering.goal import Goal
from .codec import decode_frames, fold
from .fitting import extent, fitted
from .guidance import Guidance, Link
from .images import to_image


def decode(guidance: Guidance, vae: VAE, samples: Tensor) -> tuple[Tensor, Tensor]:
    """The IMAGE with every goal met, and the MASK of what was free to change."""
    free = torch.ones(())
    for link, picture in finishing(guidance, vae, samples):  # noqa: B007
        if link and isinstance(link.goal, Goal) and (known := link.goal.known) is not None:
            free = free.minimum(1 - known[:, 0])
    return to_image(picture).to(vae.output_device), free.expand(picture[:, 0].shape).clone()


def finishing(guidance: Guidance, vae: VAE, samples: Tensor) -> Iterator[tuple[Link | None, Tensor]]:
    """Each link with the picture that it is about to finish, and last the finished picture."""
    links = fitted(guidance, samples).active
    if vae.latent_channels != samples.shape[1]:
        raise ValueError(f"The VAE reads {vae.latent_channels} channels, but the latent has {samples.shape[1]}.")
    (height, width), (frames, _) = extent(guidance, samples, vae)
    picture = decode_frames(vae, samples)[..., :height, :width]
    picture = picture[:frames] if frames > 1 else picture.to(vae.device)  # a video visits the device in parts
    for link in (_with_found_mask(link, samples) for link in links):
        picture = picture.expand(max(len(picture), link.batch), -1, -1, -1)
        yield link, picture
        if isinstance(link.goal, Goal):
            finished = link.goal.finish(picture)
            if guidance.canvases:  # otherwise a goal may give back an edge that was trimmed
                finished = centred(finished, (height, width))
            picture = finished if link.strength == 1 else picture.lerp(finished, link.strength)
    yield None, picture


def _with_found_mask(link: Link, samples: Tensor) -> Link:
    """A stock sampler hands on nothing but the latent. An edit's found mask is where that is no longer the source's."""
    if not (isinstance(link.goal, Edit) and link.canvas):
        return link
    source, (height, width) = link.canvas.samples, link.canvas.picture.shape[-2:]
    tolerance = max(1e-5, torch.finfo(samples.dtype).eps) * source.abs().max()
    changed = (fold(samples.to(source) - source).abs().amax(1, keepdim=True) > tolerance).float()
    mask = F.interpolate(changed, scale_factor=link.vae.spacial_compression_encode())[..., :height, :width]
    return replace(link, goal=link.goal.with_found(mask))

"""Fits a guidance to a latent. One that is not of its kind and size is refused."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.framing.stitch import Stitch, shown
from ..cost_functions.hold.source import SourceHold
from ..cost_functions.hold.video import ColourHold
from ..cost_functions.multiview.first_view import FirstView
from ..cost_functions.restore.video import Video
from ..steering.goal import Goal
from ..steering.soft import SoftGoal
from ..steering.timing import ONE_FRAME, Timing
from .codec import timing_of
from .guidance import Guidance, Link
from .images import common_batch


def fitted(guidance: Guidance, samples: Tensor, items: Sequence[int] | None = None) -> Guidance:
    """`items` is the latent's `batch_index`."""
    if guidance.published and samples.shape[2:-2].numel() > 1:
        raise ValueError("The papers' algorithms are for still pictures. Remove the Paper settings node.")
    links = guidance.links
    if stitch := guidance.stitch:
        links = tuple(_cropped(link, stitch) for link in links)
    if items and len(items) == len(samples):
        links = tuple(link.select(items) if len(items) != link.batch > max(1, *items) else link for link in links)
    sizing = [id(canvas) for canvas in replace(guidance, links=links).canvases]
    links = tuple(_fitted(link, samples) if link.strength or id(link.canvas) in sizing else link for link in links)
    if guidance.has_turntable:
        if guidance.stitch or guidance.tiles:
            raise ValueError(
                "Multiview cannot go with a crop or tiles. Shrink the picture to the model's size or set focus to "
                "whole, and make scale a whole number."
            )
        links = tuple(_among_views(link, len(samples), items[0] if items else 0) for link in links)
    return replace(guidance, links=links)


def extent(guidance: Guidance, samples: Tensor, vae: VAE) -> tuple[torch.Size, Timing]:
    """The height and width of the result, and its frames."""
    for canvas in guidance.canvases:
        return canvas.picture.shape[-2:], canvas.timing
    return torch.Size(side * vae.spacial_compression_encode() for side in samples.shape[-2:]), _timing(vae, samples)


def _cropped(link: Link, stitch: Stitch) -> Link:
    """A soft goal's mask is for the whole picture."""
    if not isinstance(link.goal, SoftGoal):
        return link
    goal = link.goal.cropped(partial(shown, views=stitch.views, items=[crop.item for crop in stitch.crops]))
    return replace(link, goal=goal, batch=len(stitch.crops))


def _among_views(link: Link, count: int, first: int) -> Link:
    """A Restore of one picture is for the first view. `first` is the view that the batch begins with."""
    if not (isinstance(link.goal, Goal) and link.brief and not link.brief.regions and link.batch == 1):
        return link
    if first:
        return replace(link, strength=0, idle="it is for the first view", transparency=None)
    return replace(link, goal=FirstView(link.goal, count))


def _timing(vae: VAE, samples: Tensor) -> Timing:
    length = samples.shape[2:-2].numel()
    return ONE_FRAME if length == 1 else timing_of(vae, vae.upscale_ratio[0](length))


def _fitted(link: Link, samples: Tensor) -> Link:
    goal, vae, canvas = link.goal, link.vae, link.canvas
    if samples.ndim < 4:
        raise ValueError("This latent holds audio or a 3D shape, and no picture. FlowChef steers pictures and video.")
    if samples.shape[1] != vae.latent_channels:
        raise ValueError(
            f"The guidance's VAE makes latents of {vae.latent_channels} channels, but this one has "
            f"{samples.shape[1]}. Use the model's own VAE, and the guidance node's latent output."
        )
    length = samples.shape[2:-2].numel()
    if canvas and length != canvas.timing.latents:
        raise ValueError(
            f"The latent has {length} latent frames, but the guidance is for {canvas.timing.latents}. Use the "
            "guidance node's latent output. For a clip, use the Restore node and switch on its video."
        )
    if canvas and samples.shape[-2:] != canvas.samples.shape[-2:]:
        (height, width), cell = canvas.picture.shape[-2:], vae.spacial_compression_encode()
        raise ValueError(
            f"The latent is {samples.shape[-1] * cell} x {samples.shape[-2] * cell} pixels, but the guidance is "
            f"for {width} x {height}. Use the guidance node's latent output."
        )
    if length == 1:
        common_batch(latent=len(samples), guidance=link.batch)
        return link
    if len(samples) > 1:
        raise ValueError(f"This latent is a batch of {len(samples)} videos. FlowChef steers one at a time.")
    if isinstance(goal, SourceHold):  # a camera is meant to move, so a video holds its colours alone
        goal = ColourHold(goal.source, goal.mask, goal.colour, _timing(vae, samples).frames)
    elif not isinstance(goal, Video):
        raise ValueError("This latent is a video. Only Restore and Hold the source can steer one.")
    return replace(link, goal=goal, batch=1, needs_real_vae=False)

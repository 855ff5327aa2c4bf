from dataclasses import replace
from functools import partial

import torch
from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.hold.source import SourceHold
from ..host import images
from ..host.chain import Socket, chain
from ..host.codec import redrawn
from ..host.guidance import Link
from .schema import EARLIER, GUIDANCE, MODEL_VAE, fraction, schema


class SourceHoldGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Hold the source (FlowChef): no shift, zoom or tint",
            "Keeps an edit model or an upscaler in line with its source, and lets the intended change through.",
            [
                MODEL_VAE,
                io.Image.Input(
                    "image", tooltip="The source, at any size. For video, the frames whose colours to keep."
                ),
                fraction("strength", 1.0, "How much of the drift is undone. 0 is off."),
                fraction("colour", 1.0, "Undoes tints. Lower it if the edit is meant to recolour everything.", True),
                fraction(
                    "geometry", 1.0, "Undoes shift and zoom. Lower it if the edit is meant to move the camera.", True
                ),
                io.Boolean.Input(
                    "allow_changes",
                    default=True,
                    optional=True,
                    tooltip="Off holds the whole picture, as for an upscaler. A mask overrides it.",
                ),
                io.Mask.Input("mask", optional=True, tooltip="White may change. Without it, the change is found."),
                EARLIER,
            ],
            [GUIDANCE],
            aliases=["kontext", "qwen image edit", "pixel drift", "color shift", "color match", "align"],
        )

    @classmethod
    def execute(
        cls,
        vae: VAE,
        image: Tensor,
        strength: float,
        colour: float = 1.0,
        geometry: float = 1.0,
        allow_changes: bool = True,
        mask: Tensor | None = None,
        guidance: Socket | None = None,
    ) -> io.NodeOutput:
        images.check_size(images.count(image, mask), *image.shape[1:3])
        source = images.to_picture(image)
        free = images.to_mask(mask, source.shape[-2:])
        if free is None and not allow_changes:
            free = torch.zeros_like(source[:1, :1])
        batch = images.common_batch(image=len(source), mask=1 if free is None else len(free))
        shares, cell = (strength * colour, strength * geometry), vae.spacial_compression_encode()
        goal = SourceHold(source, free, free is None, *shares, cell, partial(redrawn, vae))
        is_covered = free is not None and free.min() == 1
        link = Link(goal, float(any(shares) and not is_covered), vae, batch=batch, needs_real_vae=True)
        idle = "its mask covers everything" if is_covered else link.idle
        return io.NodeOutput(chain(guidance, replace(link, idle=idle, transparency=images.transparency(image))))

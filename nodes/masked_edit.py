from typing import Any

import torch
from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.brief import MEGAPIXEL, Brief
from ..cost_functions.edit.kinds import KINDS
from ..cost_functions.edit.regions import Region
from ..host import images
from ..host.chain import Socket, chain_brief
from .schema import EARLIER, FRAMING, GUIDANCE, LATENT, MODEL_VAE, PAINT_MASK, fraction, schema


class MaskedEditGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Edit a picture (FlowChef)",
            "Changes a picture from what one prompt says to what the sampler's prompt says. The rest is kept exactly.",
            [
                MODEL_VAE,
                io.Image.Input("image", tooltip="The picture to edit."),
                io.Conditioning.Input("source", tooltip="Describes the picture as it is now."),
                io.Combo.Input(
                    "preset", list(KINDS), tooltip="The kind of edit. It sets how much of the source stays."
                ),
                fraction("strength", 1.0, "Lower is a gentler edit. 0 is off."),
                fraction(
                    "structure", 0.5, "How much of the source's shape stays: 0 none, 0.5 as in the preset, 1 all.", True
                ),
                io.Mask.Input(
                    "mask", optional=True, tooltip="White may change. Without it, the place is found from the prompts."
                ),
                io.Conditioning.Input(
                    "target", optional=True, tooltip="For this region, in place of the sampler's positive prompt."
                ),
                EARLIER,
                *FRAMING,
                io.Boolean.Input(
                    "find_if_empty",
                    default=True,
                    optional=True,
                    tooltip="If the connected mask has nothing painted: on finds the place, and off stops with advice.",
                ),
            ],
            [GUIDANCE, LATENT],
            aliases=["edit", "replace object", "remove object", "recolor", "flowedit", "prompt to prompt"],
        )

    @classmethod
    def execute(
        cls,
        vae: VAE,
        image: Tensor,
        source: list[Any],
        preset: str,
        strength: float,
        structure: float = 0.5,
        mask: Tensor | None = None,
        target: list[Any] | None = None,
        guidance: Socket | None = None,
        megapixels: float = 1.0,
        focus: str = "auto",
        find_if_empty: bool = True,
    ) -> io.NodeOutput:
        images.check_size(images.count(image, mask), *image.shape[1:3])
        picture, kind = images.to_picture(image), KINDS[preset]
        free = images.to_mask(mask, picture.shape[-2:])
        if free is None and mask is not None and kind.is_local and strength and not find_if_empty:
            raise ValueError(f"{PAINT_MASK} To have the place found from the prompts, switch on find_if_empty.")
        if free is None and not kind.is_local:
            free = torch.ones_like(picture[:1, :1])
        images.common_batch(image=len(picture), mask=1 if free is None else len(free))
        region = Region(free, source, target, kind, structure, strength)
        clear, area = images.transparency(image), megapixels * MEGAPIXEL
        result = chain_brief(
            guidance, Brief(picture, regions=(region,), transparency=clear, area=area, focus=focus), vae
        )
        return io.NodeOutput(result, result.latent)

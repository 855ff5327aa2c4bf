from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.losses.style import Style
from ..host import images
from ..host.chain import chain_loss
from ..host.encoders import ClipVision, Encoder, ready
from ..networks.dino import Dino
from .schema import EARLIER, GUIDANCE, MODEL_VAE, EncoderSocket, schema, soft_inputs

ITERATIONS = 8


class StyleGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Follow a style (FlowChef)",
            "Gives your prompt's content the colours and textures of a reference.",
            [
                MODEL_VAE,
                io.MultiType.Input(
                    "encoder", [EncoderSocket, io.ClipVision], tooltip="DINOv2, or a CLIP Vision model."
                ),
                io.Image.Input("reference", tooltip="The look to follow. A batch is averaged."),
                *soft_inputs(ITERATIONS, "Where the style applies."),
                EARLIER,
            ],
            [GUIDANCE],
            aliases=["style transfer", "look", "reference", "ipadapter"],
        )

    @classmethod
    def execute(cls, encoder: Any, reference: Tensor, iterations: int = ITERATIONS, **soft: Any) -> io.NodeOutput:
        network = encoder.as_kind(Dino) if isinstance(encoder, Encoder) else ready(ClipVision(encoder))
        pictures = images.to_picture(reference, "reference")
        return io.NodeOutput(chain_loss(Style.of(network, pictures), (network,), iterations=iterations, **soft))

from typing import Any

from comfy.sd import VAE
from comfy_api.latest import io

from ..cost_functions.multiview.goal import Multiview
from ..cost_functions.multiview.turntable import Turntable
from ..host.chain import Socket, chain
from ..host.guidance import Link
from .schema import EARLIER, GUIDANCE, MODEL_VAE, fraction, schema


class MultiviewGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Multiview (FlowChef): one object from all sides",
            "Takes the latent's batch as a turntable, and steers the views to show one 3D object.",
            [
                MODEL_VAE,
                fraction("strength", 1.0, "The share of the steps in which the views are pulled together. 0 is off."),
                io.Float.Input(
                    "elevation",
                    default=0.0,
                    min=-90.0,
                    max=90.0,
                    optional=True,
                    tooltip="How far the camera looks down on the object, in degrees.",
                ),
                io.Float.Input(
                    "arc",
                    default=360.0,
                    min=-360.0,
                    max=360.0,
                    optional=True,
                    tooltip="Degrees that the camera goes to its right, from the first view to the last. 360 spaces "
                    "the views evenly round a full turn.",
                ),
                io.Conditioning.Input(
                    "prompts",
                    optional=True,
                    tooltip="Prompts joined by Conditioning (Combine), in the order of the views. They are spread over "
                    "the arc, in place of the sampler's positive.",
                ),
                EARLIER,
            ],
            [GUIDANCE],
            aliases=["turntable", "3d", "zero123", "sv3d", "character sheet", "orbit"],
        )

    @classmethod
    def execute(
        cls,
        vae: VAE,
        strength: float,
        elevation: float = 0.0,
        arc: float = 360.0,
        prompts: list[Any] | None = None,
        guidance: Socket | None = None,
    ) -> io.NodeOutput:
        each = tuple([prompt] for prompt in prompts or ())
        link = Link(Multiview(Turntable(elevation, arc), each), strength, vae, prompts=each)
        return io.NodeOutput(chain(guidance, link))

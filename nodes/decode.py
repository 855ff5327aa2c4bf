from typing import Any

from comfy.sd import VAE
from comfy_api.latest import io

from ..host.guidance import Guidance
from .schema import MODEL_VAE, GuidanceSocket, schema


class FlowChefDecode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Exact decode (FlowChef)",
            "VAE Decode at your exact size, with known pixels put back and no seam.",
            [
                io.Latent.Input("samples", tooltip="The sampler's result."),
                MODEL_VAE,
                GuidanceSocket.Input("guidance", tooltip="The guidance that steered the sampler."),
            ],
            [
                io.Image.Output(tooltip="The finished picture."),
                io.Mask.Output(tooltip="What was free to change, such as the place that an edit found."),
            ],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], vae: VAE, guidance: Guidance) -> io.NodeOutput:
        return io.NodeOutput(*guidance.decode(vae, samples["samples"]))

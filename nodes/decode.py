from typing import Any

from comfy.sd import VAE
from comfy_api.latest import io

from ..host.guidance import Guidance
from .schema import GuidanceSocket, schema


class FlowChefDecode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Exact decode (FlowChef)",
            "VAE Decode at your exact size, with known pixels put back and no seam.",
            [
                io.Latent.Input("samples", tooltip="The sampler's result."),
                io.Vae.Input("vae", tooltip="The model's VAE."),
                GuidanceSocket.Input("guidance", tooltip="The guidance that steered the sampler."),
            ],
            [io.Image.Output(tooltip="The finished picture.")],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], vae: VAE, guidance: Guidance) -> io.NodeOutput:
        return io.NodeOutput(guidance.decode(vae, samples["samples"]))

from typing import Any

from comfy.sd import VAE
from comfy_api.latest import io

from ..host.chain import Socket, as_guidance
from ..host.decode import decode
from .schema import RESULT, schema


class FlowChefDecode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Exact decode (FlowChef)",
            "VAE Decode at your exact size, with known pixels put back and no seam.",
            RESULT,
            [
                io.Image.Output(tooltip="The finished picture."),
                io.Mask.Output(tooltip="What was free to change, such as the place that an edit found."),
                io.Mask.Output(
                    "alpha", tooltip="The transparency of an image that had any, for Join Image with Alpha."
                ),
            ],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], vae: VAE, guidance: Socket | None = None) -> io.NodeOutput:
        return io.NodeOutput(*decode(as_guidance(guidance), vae, samples))

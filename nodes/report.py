from typing import Any

from comfy.sd import VAE
from comfy_api.latest import io

from ..host.chain import Socket, as_guidance
from ..host.report import report
from .schema import RESULT, schema


class FlowChefReport(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Check the result (FlowChef)",
            "Says how well each goal was met, and shows where it was missed.",
            RESULT,
            [
                io.Image.Output(tooltip="One picture for each goal, with the misses in red."),
                io.String.Output(tooltip="One line for each goal. Show it with Preview Any."),
            ],
            aliases=["report", "score", "debug"],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], vae: VAE, guidance: Socket | None = None) -> io.NodeOutput:
        return io.NodeOutput(*report(as_guidance(guidance), vae, samples))

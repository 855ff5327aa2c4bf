from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io

from ..host.chain import Socket, as_guidance
from ..host.patch import steer
from .schema import WANTED, schema


class FlowChefApply(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Steer a model, for KSampler (FlowChef)",
            "Makes a model follow a guidance under KSampler or any other sampler node.",
            [
                io.Model.Input("model", tooltip="A flow or diffusion model, such as Flux, Qwen-Image, Wan or SDXL."),
                WANTED,
            ],
            [io.Model.Output(tooltip="The steered model. The original is unchanged.")],
        )

    @classmethod
    def execute(cls, model: ModelPatcher, guidance: Socket | None = None) -> io.NodeOutput:
        return io.NodeOutput(steer(model, as_guidance(guidance)))

from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io

from ..host.paper_models import PAPER_MODELS
from .schema import schema


class FlowChefPaperModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Sample as InstaFlow or PeRFlow (FlowChef)",
            "Makes a loaded checkpoint of the papers' own models sample as its authors do.",
            [
                io.Model.Input("model", tooltip="InstaFlow, 2-Rectified Flow or PeRFlow, loaded as Stable Diffusion."),
                io.Combo.Input("kind", list(PAPER_MODELS), tooltip="Which of them it is."),
            ],
            [io.Model.Output(tooltip="For euler with the simple scheduler.")],
            aliases=["instaflow", "perflow", "rectified flow"],
        )

    @classmethod
    def execute(cls, model: ModelPatcher, kind: str) -> io.NodeOutput:
        model = model.clone()
        model.add_object_patch("model_sampling", PAPER_MODELS[kind]())
        return io.NodeOutput(model)

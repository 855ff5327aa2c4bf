from typing import Any

from comfy.model_patcher import ModelPatcher
from comfy.samplers import KSampler
from comfy_api.latest import io
from nodes import common_ksampler

from ..host.chain import Socket, as_guidance
from ..host.patch import steer
from .schema import WANTED, schema


class FlowChefSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Steered sampler (FlowChef)",
            "KSampler with euler, steered by a guidance. To keep a sampler node of your own, use Steer a model.",
            [
                io.Model.Input("model", tooltip="A flow or diffusion model, such as Flux, Qwen-Image, Wan or SDXL."),
                io.Conditioning.Input("positive", tooltip="Describes the whole finished picture."),
                io.Conditioning.Input("negative", tooltip="What to avoid. Not used at cfg 1."),
                io.Latent.Input("latent_image", tooltip="The guidance node's latent, or another of the same size."),
                io.Int.Input(
                    "seed", default=0, min=0, max=2**64 - 1, control_after_generate=True, tooltip="Picks the noise."
                ),
                io.Int.Input("steps", default=12, min=1, max=10000, tooltip="4 to 50 all work."),
                io.Float.Input(
                    "cfg", default=1.0, min=0.0, max=100.0, step=0.1, tooltip="As usual for the model; 1 if distilled."
                ),
                io.Combo.Input(
                    "scheduler", KSampler.SCHEDULERS, default="simple", tooltip="How the noise levels are spaced."
                ),
                io.Float.Input(
                    "denoise", default=1.0, min=0.0, max=1.0, step=0.01, tooltip="Under 1 keeps more of latent_image."
                ),
                WANTED,
            ],
            [io.Latent.Output(tooltip="The result, for Exact decode or VAE Decode.")],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        positive: list[Any],
        negative: list[Any],
        latent_image: dict[str, Any],
        seed: int,
        steps: int,
        cfg: float,
        scheduler: str,
        denoise: float,
        guidance: Socket | None = None,
    ) -> io.NodeOutput:
        latent = dict(latent_image)
        steered = steer(model, as_guidance(guidance), latent)
        return io.NodeOutput(
            *common_ksampler(steered, seed, steps, cfg, "euler", scheduler, positive, negative, latent, denoise)
        )

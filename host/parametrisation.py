"""A model's own noise level and state as a flow's. Nothing else knows what kind of model it is.

A diffusion model's state is x0 + σ n. Divided by 1 + σ, that is the flow's x at s = σ / (1 + σ), with the same D.
"""

from dataclasses import dataclass

import comfy.model_sampling
from comfy.model_patcher import ModelPatcher

# These add noise as a diffusion model needs it, or stop before all of a flow's noise is gone.
NOT_FOR_FLOWS = ("ddpm", "dpmpp_2s_ancestral_cfg_pp", "dpm_fast", "dpm_adaptive")


@dataclass(frozen=True)
class Parametrisation:
    is_flow: bool = True

    @classmethod
    def of(cls, model: ModelPatcher) -> Parametrisation:
        sampling = model.get_model_object("model_sampling")
        if isinstance(
            sampling, (comfy.model_sampling.IMG_TO_IMG, getattr(comfy.model_sampling, "IMG_TO_IMG_FLOW", ()))
        ):
            raise ValueError(
                f"This model ({type(model.model.model_config).__name__}) turns a picture into another, with no "
                "noise to steer. FlowChef needs a flow or diffusion model, such as Flux, Qwen-Image, Wan or SDXL."
            )
        return cls(isinstance(sampling, comfy.model_sampling.CONST))

    def level(self, sigma: float) -> float:
        """s, for the model's σ."""
        return sigma if self.is_flow else sigma / (1 + sigma)

    def gain(self, level: float) -> float:
        """The model's state over the flow's x, and likewise its σ over s."""
        return 1.0 if self.is_flow else 1 / (1 - level)

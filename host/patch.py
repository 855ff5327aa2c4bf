"""Steers a MODEL under any sampler node, through the host's wrappers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import comfy.model_sampling
from comfy.latent_formats import LatentFormat
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP, add_wrapper_with_key
from comfy.samplers import CFGGuider
from comfy.sd import VAE
from torch import Tensor

from ..steering.goal import Cost
from ..steering.method import choose_method
from ..steering.protocols import Run
from ..steering.trajectory import Trajectory
from .codec import VaeCodec, fold, unfold
from .flow import HostFlow, add_prompts
from .gradients import gradients
from .guidance import Guidance, Target
from .progress import Progress
from .stand_in import StandInCodec, find_tiny_vae

KEY = "flowchef"
# These add noise as a diffusion model needs it, or stop before all noise is gone.
UNSTEERABLE = ("ddpm", "dpmpp_2s_ancestral_cfg_pp", "dpm_fast", "dpm_adaptive")


def steer(model: ModelPatcher, guidance: Guidance) -> ModelPatcher:
    """A clone of `model` that follows `guidance`, after any that it follows already."""
    model = model.clone()
    if not guidance.active:
        return model
    for earlier in model.get_wrappers(WrappersMP.OUTER_SAMPLE, KEY):
        guidance = earlier.guidance.then(guidance)
    targets = guidance.active
    vae, real = targets[-1].vae, guidance.paper or any(target.goal.needs_real_vae for target in targets)
    tiny = None if real else find_tiny_vae(model.get_model_object("latent_format"), vae)
    model.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    model.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, Steering(guidance, tiny))
    helpers: list[Any] = [tiny or vae, *(network for target in targets for network in target.goal.networks)]
    model.set_additional_models(KEY, [each.patcher for each in helpers])  # loaded with the model, so none is evicted
    return model


@dataclass(frozen=True, eq=False)
class Steering:
    guidance: Guidance
    tiny: VAE | None

    @cached_property
    def targets(self) -> list[Target]:
        return self.guidance.active

    def __call__(
        self, executor: WrapperExecutor, noise: Tensor, latent: Tensor, sampler: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Checks everything before a model is loaded. The guider's options are a copy that lasts for this run."""
        guider = executor.class_obj
        _check_model(guider.model_patcher)
        if _name(sampler) in UNSTEERABLE:
            raise ValueError(
                f"FlowChef cannot steer the {_name(sampler)} sampler, which does not suit flow models. Try euler."
            )
        fitted = replace(self, guidance=self.guidance.fitted(latent))
        for target in fitted.targets:
            _check_vae(target.vae, guider.model_patcher)
            add_prompts(guider, target.goal.prompts)
            if len(latent) < target.batch:
                noise, latent = (part.repeat_interleave(target.batch, 0) for part in (noise, latent))
        if not latent.isfinite().all():
            raise ValueError("The latent holds NaN or infinite values. Check the node that made it.")
        add_wrapper_with_key(
            WrappersMP.SAMPLER_SAMPLE, KEY, fitted._sample, guider.model_options, is_model_options=True
        )
        return executor(noise, latent, sampler, *args, **kwargs)

    def _sample(
        self,
        executor: WrapperExecutor,
        guider: CFGGuider,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Callable[..., None] | None,
        noise: Tensor,
        latent: Tensor,
        mask: Tensor | None,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        schedule, model, paper = sigmas.tolist(), guider.inner_model, self.guidance.paper
        scale, progress = (
            getattr(model.model_sampling, "noise_scale", 1.0),
            Progress(callback, noise.shape, len(schedule) - 1),
        )
        run = Run(
            self._codec(model.latent_format, latent),
            schedule,
            seed=extra_args.get("seed") or 0,
            noise=scale * fold(noise) if noise.any() else None,
            paper=paper.preset if paper else None,
            free=1.0 if mask is None else fold(mask),
            noise_scale=scale,
            level_at=model.model_sampling.percent_to_sigma,
            gradients=gradients,
            tick=progress.iteration,
        )
        costs = self._costs(model.latent_format, run, latent)
        trajectory = Trajectory(choose_method(costs, run, paper), run)
        progress.iterations = trajectory.method.iterations

        def predict(inner: WrapperExecutor, x: Tensor, sigma: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            if x.shape != noise.shape:
                raise ValueError(
                    f"The {_name(executor.class_obj)} sampler works on tiles, which FlowChef cannot steer."
                )
            level = float(sigma.flatten()[0])  # the one value a call reads back from the device
            flow = HostFlow(guider, lambda state, sigma: inner(state, sigma, *args, **kwargs), x.shape, sigma)
            return unfold(trajectory.estimate(flow, fold(x), level), x.shape[2:-2]) if level > 0 else x

        def check_patched() -> None:
            if trajectory.last is None:
                raise ValueError(
                    f"The {_name(executor.class_obj)} sampler bypasses model patches, so FlowChef cannot steer it."
                )

        def on_step(*args: Any) -> None:
            check_patched()
            progress.step(*args)

        add_wrapper_with_key(WrappersMP.PREDICT_NOISE, KEY, predict, guider.model_options, is_model_options=True)
        result = executor(guider, sigmas, extra_args, on_step, noise, latent, mask, *args, **kwargs)
        if len(schedule) < 2:
            return result
        check_patched()
        end = schedule[-1]  # above 0 in a split run, whose latent the host keeps divided by 1 - s
        result = unfold(trajectory.state(fold(result) * (1 - end), end), result.shape[2:-2]) / (1 - end)
        if not result.isfinite().all():
            raise ValueError(
                "Steering ended in NaN or infinite values. Try a lower learning rate, or a VAE in bf16 or fp32."
            )
        if end == 0:
            progress.end(result)
        for cost, _ in costs:
            cost.close()
        return result

    def _costs(self, latent_format: LatentFormat, run: Run, latent: Tensor) -> list[tuple[Cost, float]]:
        def own_latent(target: Target) -> Tensor:
            return fold(latent_format.process_in(target.canvas.samples.to(latent.device)) if target.canvas else latent)

        return [(target.goal.start(run, own_latent(target)), target.strength) for target in self.targets]

    def _codec(self, latent_format: LatentFormat, latent: Tensor) -> VaeCodec:
        vae, canvases = self.targets[-1].vae, [target.canvas for target in self.targets if target.canvas]
        size, cell = self.guidance.size(latent, vae), vae.spacial_compression_encode()
        if self.tiny and canvases:
            return StandInCodec(self.tiny, latent_format, canvases[-1], cell)
        whole = any(target.goal.needs_real_vae for target in self.targets)  # tiles would show in the result
        timing = self.guidance.timing(latent, vae)
        return VaeCodec(self.tiny or vae, latent_format, size, cell, math.inf if whole else None, timing)


def _name(sampler: Any) -> str:
    function = getattr(sampler, "sampler_function", sampler)
    return getattr(function, "__name__", type(function).__name__).removeprefix("sample_").removesuffix("_function")


def _check_model(model: ModelPatcher) -> None:
    sampling = model.get_model_object("model_sampling")
    picture_to_picture = getattr(comfy.model_sampling, "IMG_TO_IMG_FLOW", ())
    if not isinstance(sampling, comfy.model_sampling.CONST) or isinstance(sampling, picture_to_picture):
        raise ValueError(
            f"This model ({type(model.model.model_config).__name__}) is not a rectified-flow model that starts from "
            "noise. FlowChef steers those, such as Flux, SD3, Qwen-Image, Z-Image and Wan."
        )


def _check_vae(vae: VAE, model: ModelPatcher) -> None:
    wanted = model.get_model_object("latent_format")
    if (vae.latent_channels, vae.latent_dim) != (wanted.latent_channels, wanted.latent_dimensions):
        raise ValueError(
            f"The guidance's VAE ({vae.latent_channels} channels, {vae.latent_dim}-D) is not of the model's family "
            f"({type(wanted).__name__}: {wanted.latent_channels} channels, {wanted.latent_dimensions}-D). "
            "Use the model's own VAE."
        )

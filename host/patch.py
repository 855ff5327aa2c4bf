"""Steers a MODEL under any sampler node, through the host's wrappers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from comfy.latent_formats import LatentFormat
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP, add_wrapper_with_key
from comfy.samplers import CFGGuider
from comfy.sd import VAE
from torch import Tensor

from ..steering.default import DefaultMethod
from ..steering.run import Run
from ..steering.soft import SoftGoal
from ..steering.trajectory import Aim, Trajectory
from .batches import is_for_all, noise_items
from .chain import both
from .codec import VaeCodec, fold, unfold
from .denoiser import HostDenoiser, add_prompts
from .fitting import extent, fitted
from .found import FOUND
from .gradients import gradients
from .guidance import Guidance, Link
from .parametrisation import NOT_FOR_FLOWS, Parametrisation
from .progress import Progress
from .stand_in import StandInCodec, find_tiny_vae
from .views import Views

KEY = "flowchef"
CACHES = "easycache", "lazycache"
SEED = 4  # its place among the arguments that follow the sampler


def steer(model: ModelPatcher, guidance: Guidance, latent: dict[str, Any] | None = None) -> ModelPatcher:
    """A clone of `model` that follows `guidance`, after any that it follows already.

    Our own sampler gives the `latent` that it will hand on: its `batch_index` is read, and a found mask is added.
    """
    model = model.clone()
    for earlier in model.get_wrappers(WrappersMP.OUTER_SAMPLE, KEY):
        guidance = both(earlier.guidance, guidance)
    if not (links := guidance.active):
        return model
    vae, real = links[-1].vae, guidance.published or any(link.needs_real_vae for link in links)
    tiny = None if real else find_tiny_vae(model.get_model_object("latent_format"), vae)
    model.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    model.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, Patch(guidance, tiny, latent))
    helpers: list[Any] = [tiny or vae, *(network for link in links for network in link.networks)]
    model.set_additional_models(KEY, [each.patcher for each in helpers])  # loaded with the model, so none is evicted
    return model


@dataclass(frozen=True, eq=False)
class Patch:
    guidance: Guidance
    tiny: VAE | None
    latent: dict[str, Any] | None = None
    items: Sequence[int] = (0,)

    @cached_property
    def links(self) -> list[Link]:
        return self.guidance.active

    def __call__(
        self, executor: WrapperExecutor, noise: Tensor, latent: Tensor, sampler: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Checks everything before a model is loaded. The guider's options are a copy that lasts for this run."""
        guider = executor.class_obj
        if Parametrisation.of(guider.model_patcher).is_flow and _name(sampler) in NOT_FOR_FLOWS:
            raise ValueError(
                f"FlowChef cannot steer the {_name(sampler)} sampler, which does not suit flow models. Try euler."
            )
        told, seed = (self.latent or {}).get("batch_index", ()), args[SEED]
        items = list(told) if len(told) == len(latent) else noise_items(noise, seed or 0)
        picked = None if not told and is_for_all(self.guidance, latent, items) else items
        own = replace(self, guidance=fitted(self.guidance, latent, picked))
        if args[0].numel() and args[0][0] > 0.999 * guider.model_patcher.get_model_object("model_sampling").sigma_max:
            latent = _without_original(own.guidance, latent)
        for link in own.links:
            _check_vae(link.vae, guider.model_patcher)
            add_prompts(guider, link.prompts)
            if len(latent) < link.batch:
                noise, latent = (part.repeat_interleave(link.batch, 0) for part in (noise, latent))
        own = replace(own, items=items * (len(latent) // len(items)))
        if not latent.isfinite().all():
            raise ValueError("The latent holds NaN or infinite values. Check the node that made it.")
        wrappers: dict[str, Callable[..., Any]] = {WrappersMP.SAMPLER_SAMPLE: own._sample}
        if views := Views.of(own.guidance, own.links[-1].vae.spacial_compression_encode()):
            wrappers |= {WrappersMP.CALC_COND_BATCH: views, WrappersMP.PREPARE_SAMPLING: views.prepare}
        if (
            views
            or own.guidance.published
            or any(link.prompts or isinstance(link.goal, SoftGoal) for link in own.links)
        ):
            _without_caches(guider.model_options)
        for kind, wrapper in wrappers.items():
            add_wrapper_with_key(kind, KEY, wrapper, guider.model_options, is_model_options=True)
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
        model, kind = guider.inner_model, Parametrisation.of(guider.model_patcher)
        schedule = [*map(kind.level, sigmas.tolist())]
        scale, progress = (
            getattr(model.model_sampling, "noise_scale", 1.0),
            Progress(callback, noise.shape, len(schedule) - 1),
        )
        run = Run(
            self._codec(model.latent_format, latent),
            schedule,
            seed=extra_args.get("seed") or 0,
            noise=scale * fold(noise) if noise.any() else None,
            free=1.0 if mask is None else fold(mask),
            noise_scale=scale,
            items=self.items,
            gradients=gradients,
            tick=progress.iteration,
            found=self._hand_on,
        )
        if len(schedule) < 2:
            return executor(guider, sigmas, extra_args, callback, noise, latent, mask, *args, **kwargs)
        aims = [_aim(link, model.latent_format, latent) for link in self.links]
        trajectory = Trajectory((self.guidance.published or DefaultMethod)(aims, run), run)
        progress.iterations = trajectory.method.iterations

        def predict(inner: WrapperExecutor, x: Tensor, sigma: Tensor, options: dict[str, Any], *args: Any) -> Tensor:
            if x.shape != noise.shape:
                raise ValueError(
                    f"The {_name(executor.class_obj)} sampler works on tiles, which FlowChef cannot steer."
                )
            s = kind.level(float(sigma.flatten()[0]))  # the one value a call reads back from the device
            may_skip = not options.get("sampler_post_cfg_function")  # as the CFG++ samplers have
            denoiser = HostDenoiser(
                guider,
                lambda *state: inner(*state, options, *args),
                x.shape,
                sigma,
                kind.gain(s),
                may_skip,
                not self.guidance.stitch,
            )
            return unfold(trajectory.denoise(denoiser, fold(x) / denoiser.gain, s), x.shape[2:-2]) if s > 0 else x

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
        check_patched()
        end = schedule[-1]  # above 0 in a split run, whose latent is x / (1 - s) for any kind of model
        result = unfold(trajectory.arrive(fold(result) * (1 - end), end)[0], result.shape[2:-2]) / (1 - end)
        if not result.isfinite().all():
            raise ValueError(
                "Steering ended in NaN or infinite values. Try a lower learning rate, or a VAE in bf16 or fp32."
            )
        if end == 0:
            progress.end(result)
        for loss in trajectory.method.losses:
            loss.warn()
        return result

    def _hand_on(self, found: Tensor) -> None:
        if self.latent is not None:
            self.latent[FOUND] = found.cpu()

    def _codec(self, latent_format: LatentFormat, latent: Tensor) -> VaeCodec:
        vae, canvases = self.links[-1].vae, [link.canvas for link in self.links if link.canvas]
        (size, timing), cell = extent(self.guidance, latent, vae), vae.spacial_compression_encode()
        if self.tiny and canvases and not self.guidance.tiles:
            return StandInCodec(self.tiny, latent_format, canvases[-1], cell)
        whole = any(link.needs_real_vae for link in self.links)  # tiles would show in the result
        return VaeCodec(self.tiny or vae, latent_format, size, cell, math.inf if whole else None, timing)


def _aim(link: Link, latent_format: LatentFormat, latent: Tensor) -> Aim:
    own = latent_format.process_in(link.canvas.samples.to(latent.device)) if link.canvas else latent
    return Aim(link.goal, fold(own), link.strength)


def _without_caches(options: dict[str, Any]) -> None:
    """They take each call for the next step of one picture, and would answer for one tile or prompt with another's."""
    for kind, named in options["transformer_options"].get("wrappers", {}).items():
        if kind != WrappersMP.OUTER_SAMPLE:
            for name in CACHES:
                named.pop(name, None)


def _without_original(guidance: Guidance, latent: Tensor) -> Tensor:
    """A diffusion model starts with a trace of its latent even at a `denoise` of 1, so a hole gets its stand-in."""
    for canvas in guidance.canvases:
        if canvas.start is not None and len(latent) % len(canvas.start) == 0:
            start, samples = (
                torch.cat([each.to(latent)] * (len(latent) // len(each))) for each in (canvas.start, canvas.samples)
            )
            latent = samples if torch.equal(start, latent) else latent
    return latent


def _name(sampler: Any) -> str:
    function = getattr(sampler, "sampler_function", sampler)
    return getattr(function, "__name__", type(function).__name__).removeprefix("sample_").removesuffix("_function")


def _check_vae(vae: VAE, model: ModelPatcher) -> None:
    wanted = model.get_model_object("latent_format")
    if (vae.latent_channels, vae.latent_dim) != (wanted.latent_channels, wanted.latent_dimensions):
        raise ValueError(
            f"The guidance's VAE ({vae.latent_channels} channels, {vae.latent_dim}-D) is not of the model's family "
            f"({type(wanted).__name__}: {wanted.latent_channels} channels, {wanted.latent_dimensions}-D). "
            "Use the model's own VAE."
        )

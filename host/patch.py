"""Steers a MODEL under any sampler node, through the host's wrappers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from comfy.latent_formats import LatentFormat
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP, add_wrapper_with_key
from comfy.sd import VAE
from torch import Tensor

from ..steering.soft import SoftGoal
from .batches import is_for_all, noise_items
from .chain import both
from .codec import VaeCodec
from .denoiser import add_prompts
from .fitting import extent, fitted
from .found import FOUND
from .guidance import Guidance
from .packing import Packing
from .parametrisation import NOT_FOR_FLOWS, Parametrisation
from .sampling import KEY, Sampling, name_of
from .stand_in import StandInCodec, find_tiny_vae
from .views import Views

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

    def __call__(
        self, executor: WrapperExecutor, noise: Tensor, latent: Tensor, sampler: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Checks everything before a model is loaded. The guider's options are a copy that lasts for this run."""
        guider, packing = executor.class_obj, Packing(kwargs.get("latent_shapes") or [latent.shape])
        model, picture = guider.model_patcher, packing.picture(latent)
        if Parametrisation.of(model).is_flow and name_of(sampler) in NOT_FOR_FLOWS:
            raise ValueError(
                f"FlowChef cannot steer the {name_of(sampler)} sampler, which does not suit flow models. Try euler."
            )
        guidance, items = self._fitted(packing.picture(noise), picture, args[SEED] or 0)
        if not latent.isfinite().all():
            raise ValueError("The latent holds NaN or infinite values. Check the node that made it.")
        if packing.has_sound and (guidance.tiles or guidance.published):
            raise ValueError("Sound cannot go with tiles or Paper settings. Set focus to whole, or remove that node.")
        if args[0].numel() and args[0][0] > 0.999 * model.get_model_object("model_sampling").sigma_max:
            latent = packing.with_picture(latent, _without_original(guidance, picture))
        for link in guidance.active:
            _check_vae(link.vae, model)
            add_prompts(guider, link.prompts)
            if len(latent) < link.batch:
                noise, latent = (part.repeat_interleave(link.batch, 0) for part in (noise, latent))
        codec = self._codec(guidance, model.get_model_object("latent_format"), picture)
        sampling = Sampling(guidance, codec, packing, items * (len(latent) // len(items)), self._hand_on)
        _install(sampling, guider.model_options)
        return executor(noise, latent, sampler, *args, **kwargs)

    def _fitted(self, noise: Tensor, latent: Tensor, seed: int) -> tuple[Guidance, list[int]]:
        """With which of the seed's pictures each item is."""
        told = (self.latent or {}).get("batch_index", ())
        items = list(told) if len(told) == len(latent) else noise_items(noise, seed)
        picked = None if not told and is_for_all(self.guidance, latent, items) else items
        return fitted(self.guidance, latent, picked), items

    def _hand_on(self, found: Tensor) -> None:
        if self.latent is not None:
            self.latent[FOUND] = found.cpu()

    def _codec(self, guidance: Guidance, latent_format: LatentFormat, latent: Tensor) -> VaeCodec:
        vae, canvases = guidance.active[-1].vae, [link.canvas for link in guidance.active if link.canvas]
        (size, timing), cell = extent(guidance, latent, vae), vae.spacial_compression_encode()
        if self.tiny and canvases and not guidance.tiles:
            return StandInCodec(self.tiny, latent_format, canvases[-1], cell)
        return VaeCodec(self.tiny or vae, latent_format, size, cell, timing)


def _install(sampling: Sampling, options: dict[str, Any]) -> None:
    guidance, codec = sampling.guidance, sampling.codec
    wrappers: list[tuple[str, Callable[..., Any]]] = [(WrappersMP.SAMPLER_SAMPLE, sampling)]
    if views := not sampling.packing.has_sound and Views.of(guidance, codec.cell):
        wrappers += [(WrappersMP.CALC_COND_BATCH, views), (WrappersMP.PREPARE_SAMPLING, views.prepare)]
    is_soft = any(isinstance(link.goal, SoftGoal) for link in guidance.active)
    if views or is_soft or guidance.published or any(link.prompts for link in guidance.active):
        _without_caches(options)
    if (tiles := guidance.tiles) and not is_soft:  # a constraint takes one at a time
        codec = codec.for_part(torch.Size(span.stop for span in tiles.boxes()[0]))
    for kind, wrapper in [*wrappers, (WrappersMP.PREPARE_SAMPLING, partial(_with_room, codec.memory(is_soft)))]:
        add_wrapper_with_key(kind, KEY, wrapper, options, is_model_options=True)


def _with_room(
    needed: float, executor: WrapperExecutor, model: ModelPatcher, shape: Sequence[int], *args: Any, **kwargs: Any
) -> Any:
    """The host keeps free what a model call on that shape needs, and fills the rest with weights. So the shape grows
    until a pass through the VAE fits too."""
    times = math.ceil(needed / max(1, model.model.memory_required(shape)))
    return executor(model, [shape[0] * times, *shape[1:]], *args, **kwargs)


def _without_caches(options: dict[str, Any]) -> None:
    """They take each call for the next step of one picture, and would answer for one tile or prompt with another's."""
    for kind, named in options["transformer_options"].get("wrappers", {}).items():
        if kind != WrappersMP.OUTER_SAMPLE:
            for name in CACHES:
                named.pop(name, None)
    if "rel_l1_thresh" in options["transformer_options"]:  # TeaCache
        options["transformer_options"]["rel_l1_thresh"] = -math.inf


def _without_original(guidance: Guidance, latent: Tensor) -> Tensor:
    """A diffusion model starts with a trace of its latent even at a `denoise` of 1, so a hole gets its stand-in."""
    for canvas in guidance.canvases:
        if canvas.start is not None and len(latent) % len(canvas.start) == 0:
            start, samples = (
                torch.cat([each.to(latent)] * (len(latent) // len(each))) for each in (canvas.start, canvas.samples)
            )
            latent = samples if torch.equal(start, latent) else latent
    return latent


def _check_vae(vae: VAE, model: ModelPatcher) -> None:
    wanted = model.get_model_object("latent_format")
    if (vae.latent_channels, vae.latent_dim) != (wanted.latent_channels, wanted.latent_dimensions):
        raise ValueError(
            f"The guidance's VAE ({vae.latent_channels} channels, {vae.latent_dim}-D) is not of the model's family "
            f"({type(wanted).__name__}: {wanted.latent_channels} channels, {wanted.latent_dimensions}-D). "
            "Use the model's own VAE."
        )

"""One run of a sampler, with the steered step between it and the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from comfy.latent_formats import LatentFormat
from comfy.patcher_extension import WrapperExecutor, WrappersMP, add_wrapper_with_key
from comfy.samplers import CFGGuider
from torch import Tensor

from ..steering.default import DefaultMethod
from ..steering.run import Run
from ..steering.trajectory import Aim, Trajectory
from .codec import VaeCodec, fold, unfold
from .denoiser import HostDenoiser
from .gradients import gradients
from .guidance import Guidance, Link
from .packing import Packing
from .parametrisation import Parametrisation
from .progress import Progress

KEY = "flowchef"


def name_of(sampler: Any) -> str:
    function = getattr(sampler, "sampler_function", sampler)
    return getattr(function, "__name__", type(function).__name__).removeprefix("sample_").removesuffix("_function")


@dataclass(frozen=True, eq=False)
class Sampling:
    """A wrapper of the sampler's `sample`."""

    guidance: Guidance
    codec: VaeCodec
    packing: Packing
    items: Sequence[int]
    found: Callable[[Tensor], None]

    def __call__(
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
        if len(sigmas) < 2:
            return executor(guider, sigmas, extra_args, callback, noise, latent, mask, *args, **kwargs)
        model, kind, sampler = guider.inner_model, Parametrisation.of(guider.model_patcher), name_of(executor.class_obj)
        schedule, scale = [*map(kind.level, sigmas.tolist())], getattr(model.model_sampling, "noise_scale", 1.0)
        progress = Progress(callback, lambda picture: self._packed(latent, picture), len(schedule) - 1)
        run = Run(
            self.codec,
            schedule,
            seed=extra_args.get("seed") or 0,
            noise=scale * self._folded(noise) if noise.any() else None,
            free=1.0 if mask is None else self._folded(mask),
            noise_scale=scale,
            items=self.items,
            gradients=gradients,
            tick=progress.iteration,
            found=self.found,
        )
        aims = [_aim(link, model.latent_format, self._folded(latent)) for link in self.guidance.active]
        trajectory = Trajectory((self.guidance.published or DefaultMethod)(aims, run), run)
        progress.iterations = trajectory.method.iterations

        def predict(inner: WrapperExecutor, x: Tensor, sigma: Tensor, options: dict[str, Any], *args: Any) -> Tensor:
            if x.shape != noise.shape:
                raise ValueError(f"The {sampler} sampler works on tiles, which FlowChef cannot steer.")
            return self._denoise(trajectory, guider, lambda *state: inner(*state, options, *args), x, sigma, options)

        def check_patched() -> None:
            if trajectory.last is None:
                raise ValueError(f"The {sampler} sampler bypasses model patches, so FlowChef cannot steer it.")

        def on_step(*args: Any) -> None:
            check_patched()
            progress.step(*args)

        add_wrapper_with_key(WrappersMP.PREDICT_NOISE, KEY, predict, guider.model_options, is_model_options=True)
        result = executor(guider, sigmas, extra_args, on_step, noise, latent, mask, *args, **kwargs)
        check_patched()
        end = schedule[-1]  # above 0 in a split run, whose latent is x / (1 - s) for any kind of model
        result = self._packed(result, trajectory.arrive(self._folded(result) * (1 - end), end)[0] / (1 - end))
        if not result.isfinite().all():
            raise ValueError(
                "Steering ended in NaN or infinite values. Try a lower learning rate, or a VAE in bf16 or fp32."
            )
        if end == 0:
            progress.end(result)
        for loss in trajectory.method.losses:
            loss.warn()
        return result

    def _denoise(
        self,
        trajectory: Trajectory,
        guider: CFGGuider,
        model: Callable[[Tensor, Tensor], Tensor],
        x: Tensor,
        sigma: Tensor,
        options: dict[str, Any],
    ) -> Tensor:
        """Sound goes to the model as the sampler has it, and comes back as the model last estimated it."""
        kind, packing, answer = Parametrisation.of(guider.model_patcher), self.packing, x
        if (s := kind.level(float(sigma.flatten()[0]))) <= 0:  # the one value a call reads back from the device
            return x

        def predict(picture: Tensor, sigma: Tensor) -> Tensor:
            nonlocal answer
            return packing.picture(answer := model(packing.with_picture(x, picture), sigma))

        may_skip = not (packing.has_sound or options.get("sampler_post_cfg_function"))  # as the CFG++ samplers have
        may_stack = not (packing.has_sound or self.guidance.stitch)
        denoiser = HostDenoiser(guider, predict, packing.picture(x).shape, sigma, kind.gain(s), may_skip, may_stack)
        denoised = trajectory.denoise(denoiser, self._folded(x) / denoiser.gain, s)
        return self._packed(answer, denoised)

    def _folded(self, packed: Tensor) -> Tensor:
        return fold(self.packing.picture(packed))

    def _packed(self, like: Tensor, folded: Tensor) -> Tensor:
        return self.packing.with_picture(like, unfold(folded, self.packing.shapes[0][2:-2]))


def _aim(link: Link, latent_format: LatentFormat, latent: Tensor) -> Aim:
    own = fold(latent_format.process_in(link.canvas.samples.to(latent.device))) if link.canvas else latent
    return Aim(link.goal, own, link.strength)

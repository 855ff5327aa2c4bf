"""Our method and its rivals. Each turns the same job into a latent, which the same FlowChefDecode finishes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import comfy.sample
import comfy.samplers
import torch
import torch.nn.functional as F
from comfy.patcher_extension import WrappersMP
from comfy.utils import lanczos
from comfy_extras.nodes_differential_diffusion import DifferentialDiffusion
from nodes import common_ksampler
from torch import Tensor

from ..cost_functions.masks import fill, grow
from ..cost_functions.resample import blur
from ..cost_functions.restore.observation import Observation
from ..host.codec import VaeCodec, encode_stills, fold
from ..host.denoiser import HostDenoiser, add_prompts
from ..host.fitting import extent
from ..host.guidance import Guidance
from ..nodes import FlowChefApply, FlowChefPaperSettings
from ..scripts.bootstrap import load_pack
from ..steering.run import Denoiser
from .rig import Rig, call

Denoise = Callable[[Tensor, float], Tensor]
OURS = "FlowChef"


@dataclass(frozen=True)
class Job:
    rig: Rig
    prompt: str
    seed: int
    guidance: Guidance
    latent: dict[str, Tensor]
    sampler: str = "euler"
    denoise: float = 1.0

    @property
    def observation(self) -> Observation:
        return self.guidance.links[0].goal.observation  # type: ignore[union-attr]

    @property
    def prompts(self) -> tuple[list[Any], list[Any]]:
        return self.rig.encode(self.prompt), self.rig.encode("")

    def codec(self) -> VaeCodec:
        return VaeCodec(
            self.rig.vae,
            self.rig.model.model.latent_format,
            extent(self.guidance, self.latent["samples"], self.rig.vae)[0],
        )

    def known_cells(self, least: float) -> Tensor:
        """1 for each latent cell of which at least that share is known."""
        return (self.codec().cells(self.observation.known) >= least).float()

    def filled(self, is_textured: bool) -> Tensor:
        """The latent with our own stand-in in the hole, or with a smooth fill."""
        if is_textured:
            return self.guidance.canvases[0].samples
        return encode_stills(self.rig.vae, fill(self.observation.values, self.observation.known))

    def masked_latent(self, least: float, is_textured: bool) -> dict[str, Tensor]:
        mask = F.interpolate(1 - self.known_cells(least), self.observation.known.shape[-2:])
        return {"samples": self.filled(is_textured), "noise_mask": mask}

    def ksampler(self, model: Any, steps: int, latent: dict[str, Tensor]) -> Any:
        inputs = self.seed, steps, self.rig.cfg, self.sampler, "simple", *self.prompts, latent, self.denoise
        return common_ksampler(model, *inputs)[0]["samples"]

    def asking(self, prompts: Sequence[object], work: Callable[[Denoiser, Any], Tensor]) -> Any:
        """Runs a rival's own loop inside the host's sampling. It is given the model and the guider."""

        def sampler(model: Any, x: Tensor, sigmas: Tensor, extra_args: dict[str, Any], **_: Any) -> Tensor:
            denoiser = HostDenoiser(model.inner_model, partial(model, **extra_args), x.shape, sigmas[:1].repeat(len(x)))
            return work(denoiser, model.inner_model).reshape(x.shape)

        def with_prompts(executor: Any, *args: Any, **kwargs: Any) -> Any:
            add_prompts(executor.class_obj, prompts)
            return executor(*args, **kwargs)

        model, samples = self.rig.model.clone(), self.latent["samples"]
        model.set_additional_models("benchmark", [self.rig.vae.patcher])
        model.add_wrapper(WrappersMP.OUTER_SAMPLE, with_prompts)
        inputs = (self.rig.cfg, comfy.samplers.KSAMPLER(sampler), torch.tensor([1.0, 0.0]), *self.prompts, samples)
        return comfy.sample.sample_custom(model, self.noise(), *inputs, seed=self.seed)

    def noise(self) -> Any:
        return comfy.sample.prepare_noise(self.latent["samples"], self.seed)  # also seeds the steps' own noise

    def loop(self, sigmas: Tensor, step: Callable[[Denoise, Tensor, float, float], Tensor]) -> Any:
        def steps(denoiser: Denoiser, _: Any) -> Tensor:
            state = fold(self.noise()).to(self.rig.model.load_device)
            for sigma, next_sigma in pairwise(sigmas.tolist()):
                state = step(lambda x, s: denoiser.at(s)(x), state, sigma, next_sigma)
            return state

        return self.asking([], steps)


@dataclass(frozen=True)
class Method:
    name: str
    steps: int
    run: Callable[..., Any]
    """Takes the job, the steps, and a rung of each ladder by its name."""
    ladders: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    for_holes: bool | None = None
    """None if it does any task."""
    is_finished: bool = False
    """Whether it ends with the stock decode."""
    variant: str = ""
    """Methods of one name share their tuning."""

    @property
    def label(self) -> str:
        return f"{self.name}, {self.steps} steps" + f", {self.variant}" * bool(self.variant)


def ours(job: Job, steps: int) -> Any:
    return job.ksampler(FlowChefApply.execute(job.rig.model, job.guidance)[0], steps, job.latent)


def published(backpropagate: bool) -> Callable[[Job, int, float], Any]:
    def run(job: Job, steps: int, rate: float) -> Any:
        scale = 1e-3 if job.observation.operators[0].is_identity else 1e3  # Table 7
        (guidance,) = FlowChefPaperSettings.execute(
            "custom", rate, "Adam", scale, 1, steps, "auto", backpropagate, job.guidance
        ).args
        return job.ksampler(FlowChefApply.execute(job.rig.model, guidance)[0], steps, job.latent)

    return run


def unsteered(job: Job, steps: int) -> Any:
    return job.ksampler(job.rig.model, steps, job.latent)


def stock_mask(job: Job, steps: int, known: float, is_textured: bool = True) -> Any:
    return job.ksampler(job.rig.model, steps, job.masked_latent(known, is_textured))


def differential(job: Job, steps: int, feather: int) -> Any:
    hole = 1 - job.observation.known
    latent = {"samples": job.filled(True), "noise_mask": blur(grow(hole, feather), feather / 2 + 0.1)}
    return job.ksampler(DifferentialDiffusion.execute(job.rig.model)[0], steps, latent)


def hires_fix(job: Job, steps: int, denoise: float) -> Any:
    height, width = job.guidance.canvases[0].picture.shape[-2:]
    latent = {"samples": encode_stills(job.rig.vae, lanczos(job.observation.values, width, height))}
    return replace(job, denoise=denoise).ksampler(job.rig.model, steps, latent)


def flowdps(job: Job, steps: int, rate: float) -> Any:
    codec, seen = job.codec(), job.observation.to(job.rig.model.load_device)
    blank = F.interpolate(torch.zeros_like(seen.values), scale_factor=seen.operators[0].scale)
    adjoint = torch.func.vjp(seen.degraded, blank)[1]

    def step(denoise: Denoise, x: Tensor, sigma: float, next_sigma: float) -> Tensor:
        denoised = fitted = denoise(x, sigma)
        for _ in range(3):
            with torch.enable_grad():
                fitted = fitted.detach().requires_grad_()
                residual = 2 * seen.known * (seen.values - seen.degraded(codec.decode(fitted)))
                distance = seen.operators[0].scale ** 2 * adjoint(residual)[0].norm()  # a downscale's pseudo-inverse
                fitted = fitted.detach() - rate * torch.autograd.grad(distance, fitted)[0]
        noise = math.sqrt(next_sigma) * (x - (1 - sigma) * denoised) / sigma + math.sqrt(
            1 - next_sigma
        ) * torch.randn_like(x)
        return denoised.lerp(fitted, sigma).lerp(noise, next_sigma)

    even = torch.linspace(1, 0, steps + 1)
    return job.loop(4 * even / (1 + 3 * even), step)


def ding(job: Job, steps: int, known: float) -> Any:
    device = job.rig.model.load_device
    target, cells = job.codec().from_samples(job.filled(True).to(device)), job.known_cells(known).to(device)

    def step(denoise: Denoise, x: Tensor, sigma: float, s: float) -> Tensor:
        denoised = denoise(x, sigma)
        if s == 0:
            return denoised.lerp(target, cells)
        mean = (1 - s) * denoised + s * math.sqrt(1 - s**2) * (x - (1 - sigma) * denoised) / sigma
        probe = mean + s**2 * torch.randn_like(x)
        observed = probe + (1 - s) * (target - denoise(probe, s))
        gain = cells * s**4 / (s**4 + (1 - s) ** 2 * 1e-4)
        return mean.lerp(observed, gain) + s**2 * (1 - gain).sqrt() * torch.randn_like(x)

    return job.loop(
        comfy.samplers.calculate_sigmas(job.rig.model.get_model_object("model_sampling"), "simple", steps), step
    )


def lanpaint(node: type, job: Job, steps: int, known: float, mode: str, is_textured: bool = True) -> Any:
    latent, model = job.masked_latent(known, is_textured), job.rig.model.clone()  # it writes to the model
    inputs = (model, job.seed, steps, job.rig.cfg, "euler", "simple", *job.prompts, latent)
    return call(node, *inputs, LanPaint_PromptMode=mode)[0]["samples"]


THRESHOLDS: dict[str, Sequence[Any]] = {
    "known": (0.01, 0.2, 0.45, 0.7, 0.9, 1.0)
}  # the share of a cell that makes it known


def _rates(middle: float) -> dict[str, list[float]]:
    """So long that no end can win."""
    return {"rate": [middle * 2.0**rung for rung in range(-20, 21)]}


def _both_fills(method: Method) -> Iterator[Method]:
    yield replace(method, variant="textured hole")
    yield replace(method, variant="smooth hole", run=partial(method.run, is_textured=False))


def rivals(steps: Sequence[int], lanpaint_folder: Path, lanpaint_steps: int) -> Iterator[Method]:
    """Those that cost a call a step get each of our own step counts."""
    for count in steps:
        yield from _both_fills(Method("stock mask", count, stock_mask, THRESHOLDS, True))
        yield Method("DifferentialDiffusion", count, differential, {"feather": (0, 1, 2, 4, 8, 16, 32)}, True)
        denoise = {"denoise": (0.005, 0.01, 0.02, 0.04, 0.08, 0.14, 0.22, 0.32, 0.45, 0.6, 0.75, 0.9, 1.0)}
        yield Method("hires fix", count, hires_fix, denoise, False, True)
        yield Method("unsteered", count, unsteered, {}, True)
    yield Method("DING", 25, ding, THRESHOLDS, True)
    if lanpaint_folder.is_dir():
        run = partial(lanpaint, load_pack("lanpaint_pack", lanpaint_folder).NODE_CLASS_MAPPINGS["LanPaint_KSampler"])
        yield from _both_fills(
            Method("LanPaint", lanpaint_steps, run, THRESHOLDS | {"mode": ("Prompt First", "Image First")}, True)
        )
    yield Method("FlowDPS", 28, flowdps, _rates(1.5))
    yield Method("Algorithm 1", 100, published(backpropagate=False), _rates(0.01))
    yield Method("Algorithm 2", 15, published(backpropagate=True), _rates(0.04))

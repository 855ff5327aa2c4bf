"""Estimates what steering adds on Flux.1 at 1024², by running the real code on tensors that have shapes and no values.

Each operation takes the longer of its arithmetic and its memory traffic on a nominal GPU, with no launch overhead.
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import comfy.latent_formats
import comfy.ops
import comfy.sd
import torch
from comfy.ldm.flux.model import Flux, FluxParams
from comfy.ldm.modules.attention import attention_pytorch
from comfy.ldm.modules.diffusionmodules.model import pytorch_attention
from comfy.taesd.taesd import TAESD
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from ..cost_functions.losses.face import Face
from ..cost_functions.resample import gaussian_kernel, resize
from ..cost_functions.restore.diagnosis import Diagnosis
from ..cost_functions.restore.guess import first_guess
from ..cost_functions.restore.inpainting import Inpainting
from ..cost_functions.restore.noise import Noise
from ..cost_functions.restore.observation import Observation
from ..cost_functions.restore.operators import Operator
from ..cost_functions.restore.repair import Repair
from ..cost_functions.restore.restoration import Restoration
from ..cost_functions.restore.wiener import Powers
from ..host.codec import VaeCodec
from ..host.gradients import linearised
from ..host.guidance import Canvas
from ..host.stand_in import StandInCodec
from ..steering.default import DefaultMethod
from ..steering.goal import Sample
from ..steering.run import Run
from ..steering.trajectory import Aim, Trajectory
from . import guides, report
from .full_size import FLUX, flux_autoencoder
from .meters import PeakMemory, tensors
from .trials import Bench

FLOPS, BANDWIDTH, MEMORY = 165e12, 1e12, 24e9  # an RTX 4090's data sheet: dense bf16, bytes a second, and bytes
SIDE, META, BF16 = 1024, torch.device("meta"), torch.bfloat16
JOBS = {  # the operator, and the side of the hole
    "inpaint 256²": (Operator(), 256),
    "inpaint nearly all": (Operator(), 960),
    "4x": (Operator(4), 0),
    "deblur": (Operator(1, gaussian_kernel(6)), 0),
}


class Roofline(PeakMemory):
    seconds = 0.0

    def record(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        super().record(func, args, kwargs, result)
        if not func.is_view:
            count = flop_registry.get(func.overloadpacket)
            flops = count(*args, **kwargs, out_val=result) if count else 0
            traffic = sum(tensor.nbytes for tensor in tensors(args, kwargs, result))
            self.seconds += max(flops / FLOPS, traffic / BANDWIDTH)


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
    """A GPU never stores the attention matrix. Without a device, torch would."""
    return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value)[0]


def _measure(work: Callable[[], object]) -> Roofline:
    with (
        mock.patch("torch.nn.functional.scaled_dot_product_attention", _fused_attention),
        mock.patch("comfy.ldm.flux.math.optimized_attention", attention_pytorch),  # the host's choice on a GPU
        mock.patch("comfy.model_management.get_total_memory", return_value=MEMORY),
        Roofline() as meter,
    ):
        work()
    return meter


def _vae(network: torch.nn.Module) -> comfy.sd.VAE:
    with mock.patch("comfy.ldm.modules.diffusionmodules.model.vae_attention", return_value=pytorch_attention):
        vae = comfy.sd.VAE(sd=network.state_dict(), dtype=BF16)
    vae.device = META
    vae.first_stage_model.to(META)
    return vae


def _model_call() -> Roofline:
    options = {name: value for name, value in FLUX.items() if name in FluxParams.__annotations__}  # hosts differ
    flux = Flux(**options, dtype=BF16, device=META, operations=comfy.ops.disable_weight_init)
    shapes = (1, 16, SIDE // 8, SIDE // 8), (1,), (1, 512, 4096), (1, 768), (1,)
    return _measure(lambda: flux(*(torch.empty(shape, dtype=BF16, device=META) for shape in shapes)))


def _goal(operator: Operator, hole: int) -> Inpainting | Restoration:
    """A picture is measured on the CPU, so that is left out."""
    values = torch.empty(1, 3, SIDE // operator.scale, SIDE // operator.scale, device=META)
    observation = Observation([operator], values, values[:, :1], hole > 0)
    if hole:
        span = slice((SIDE - hole) // 2, (SIDE + hole) // 2)
        return Inpainting(observation, values, observation.known, [(span, span)])
    noise, powers = Noise.white(0.01, 3), Powers(torch.ones(3, 1, 1), torch.ones(3, 64, 33))
    guess = first_guess(operator, noise, powers, values)
    return Restoration(observation, [Repair(Diagnosis(operator, 0, noise, 1, False, ""), powers)], guess)


def _steer(operator: Operator, hole: int, vae: comfy.sd.VAE, steps: int, model: mock.Mock) -> None:
    """All that the nodes do beyond the stock workflow's encode, model calls and decode."""
    goal, latent_format = _goal(operator, hole), comfy.latent_formats.Flux()
    x = torch.empty(1, 16, SIDE // 8, SIDE // 8, device=META)
    tiny = isinstance(vae.first_stage_model, TAESD)
    codec = (
        StandInCodec(vae, latent_format, Canvas(goal.guess, x), 8)
        if tiny
        else VaeCodec(vae, latent_format, goal.guess.shape[-2:])
    )
    sigmas = [3.16 * t / (1 + 2.16 * t) for t in torch.linspace(1, 0, steps + 1).tolist()]
    run = Run(codec, sigmas)
    trajectory = Trajectory(DefaultMethod([Aim(goal, x)], run), run)
    for sigma in sigmas[:-1]:
        trajectory.denoise(model, x, sigma)
    trajectory.arrive(x, 0)
    goal.finish(goal.guess)


def _push(vae: comfy.sd.VAE, side: int) -> None:
    codec = VaeCodec(vae, comfy.latent_formats.Flux(), torch.Size((side, side)))
    picture, pull_back = linearised(codec.decode, torch.empty(1, 16, side // 8, side // 8, device=META))
    pull_back(picture)


def _face_on_cpu(bench: Bench, recogniser: Path, side: int) -> float:
    """The measured seconds of following a face, cropping it and judging it, with all of that on the CPU."""
    portrait = resize(next(each.pixels for each in bench.rig.report if each.prompt == "face"), (side, side))
    face = Face.of(guides.load(recogniser).network, portrait, None)
    found = face(Sample(portrait))
    assert found

    @torch.enable_grad()
    def judge() -> None:
        if score := face(Sample(portrait.clone().requires_grad_(), trace=found.trace)):
            score.value.backward()

    return min(timeit.repeat(judge, number=1, repeat=5))


def faces(bench: Bench, args: argparse.Namespace) -> None:
    """What one push costs, against the model call that goes with it."""
    if not args.recogniser:
        raise SystemExit("This suite needs --recogniser.")
    call, rows = _model_call(), []
    for name, vae in _vaes().items():
        for side in (SIDE, 640, 448, 256):
            meter, judging = _measure(partial(_push, vae, side)), _face_on_cpu(bench, args.recogniser, side)
            row = {"VAE": name, "decoded": f"{side}²", "decoding": f"{meter.seconds / call.seconds:.0%}"}
            rows.append(row | {"judging": f"{judging / call.seconds:.0%}", "peak GB": meter.peak / 1e9})
            print(report.line(rows[-1]), flush=True)
    report.table(rows, args.out / "estimate-faces.md")


def _vaes() -> dict[str, comfy.sd.VAE]:
    return {"tiny": _vae(TAESD(latent_channels=16)), "full": _vae(flux_autoencoder())}


def run(_: Bench, args: argparse.Namespace) -> None:
    call, rows = _model_call(), []
    print(f"One model call: {call.seconds:.2f} s and {call.peak / 1e9:.2f} GB of activations")
    vaes = _vaes()
    for task, job in JOBS.items():
        for name, vae in vaes.items():
            row: dict[str, object] = {"task": task, "VAE between steps": name}
            for steps in args.steps:
                model = mock.Mock(side_effect=torch.empty_like, may_skip=True)
                meter, stock = _measure(partial(_steer, *job, vae, steps, model)), steps * call.seconds
                row[f"{steps} steps"] = f"{(meter.seconds + model.call_count * call.seconds) / stock - 1:+.1%}"
                row[f"{steps} steps, with no call left out"] = f"{meter.seconds / stock:+.1%}"
            rows.append(row | {"peak GB": meter.peak / 1e9})
            print(report.line(rows[-1]), flush=True)
    report.table(rows, args.out / "estimate.md")

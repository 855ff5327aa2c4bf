"""Seconds and memory on a full-size Flux.1 at 1024², through the HTTP API. It needs an NVIDIA GPU and 25 GB of disk."""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..cost_functions.resample import blur, resize
from ..demo.server import Server, install, serve
from ..demo.workflow import node, save_input
from ..networks.catalogue import DETECTOR
from . import full_size, report
from .trials import Bench

SIDE, STEPS, FACE = 1024, 20, 512  # the portrait is that large in the middle of the picture
SMALL_CARD = 8  # GB
VAE, IMAGE, MASK = ["vae", 0], ["picture", 0], ["picture", 1]
Workflow = dict[str, Any]


def _jobs(truth: Tensor, recogniser: Path | None) -> dict[str, tuple[Tensor, Workflow | None, float]]:
    """Each has a picture, its guidance node, and a `denoise`."""

    def restore(**inputs: Any) -> Workflow:
        defaults = {"scale": 1, "blur_sigma": 0.0, "greyscale": False, "strength": 1.0}
        return node("DegradationLoss", vae=VAE, image=IMAGE, **defaults | inputs)

    edit = {"source": ["source", 0], "preset": "change object", "strength": 1.0, "mask": MASK}
    jobs = {
        "stock": (truth, None, 1.0),
        "inpaint 256²": (truth, restore(mask=MASK), 1.0),
        "4x": (F.avg_pool2d(truth, 4), restore(scale=4), 1.0),
        "deblur": (blur(truth, 3), restore(blur_sigma=-1), 1.0),
        "edit": (truth, node("MaskedEditGuidance", vae=VAE, image=IMAGE, **edit), 1.0),
        "hold": (truth, node("SourceHoldGuidance", vae=VAE, image=IMAGE, strength=1.0), 0.1),
    }
    face = node("AnchoredIDGuidance", vae=VAE, encoder=["encoder", 0], reference=IMAGE, strength=1.0)
    return jobs | ({"face": (truth, face, 0.1)} if recogniser else {})


def _workflow(file: str, goal: Workflow | None, denoise: float, steps: int, loaders: Workflow) -> Workflow:
    has_latent = goal and goal["class_type"] in ("DegradationLoss", "MaskedEditGuidance")
    sampling = {"model": ["model", 0], "positive": ["prompt", 0], "negative": ["prompt", 0], "seed": 0, "cfg": 1.0}
    sampling |= {"steps": steps, "scheduler": "simple", "denoise": denoise}
    sampling["latent_image"] = ["goal", 1] if has_latent else ["encode", 0]
    own = {"guidance": ["goal", 0]} if goal else {}
    return loaders | {
        "picture": node("LoadImage", image=file),
        "prompt": node("RandomPrompt", seed=0),
        "source": node("RandomPrompt", seed=1),
        "encode": node("VAEEncode", pixels=IMAGE, vae=VAE),
        **({"goal": goal} if goal else {}),
        "sampler": node("FlowChefSampler", **sampling, **own)
        if goal
        else node("KSampler", **sampling, sampler_name="euler"),
        "decode": node("FlowChefDecode" if goal else "VAEDecode", samples=["sampler", 0], vae=VAE, **own),
        "peak": node("PeakMemory", after=["decode", 0]),
    }


def _measured(server: Server, workflow: Workflow) -> dict[str, float]:
    start, used = time.perf_counter(), 0
    with ThreadPoolExecutor() as pool:
        job = pool.submit(server.outputs, server.queue(workflow))
        while not wait([job], 0.05).done:
            free, total = torch.cuda.mem_get_info()
            used = max(used, total - free)
    seconds, (peak,) = time.perf_counter() - start, job.result()["peak"]["peak"]
    return {"seconds": seconds, "tensors GB": peak / 1e9, "card GB": used / 1e9}


def run(bench: Bench, args: argparse.Namespace) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This suite needs an NVIDIA GPU.")
    portrait = next(each.pixels for each in bench.rig.report if each.prompt == "face")
    truth = bench.rig.report[0].pixels.repeat(1, 1, SIDE // args.size, SIDE // args.size)
    middle, hole = slice((SIDE - FACE) // 2, (SIDE + FACE) // 2), F.pad(torch.ones(1, 256, 256), (384,) * 4)
    truth[..., middle, middle] = resize(portrait, (FACE, FACE), "bicubic").clamp(0, 1)
    reserved = torch.cuda.mem_get_info()[1] / 2**30 - SMALL_CARD
    modes: dict[str, tuple[str, list[str]]] = {"bf16": ("default", []), "fp8": ("fp8_e4m3fn", [])}
    modes[f"fp8 in {SMALL_CARD} GB"] = "fp8_e4m3fn", ["--reserve-vram", f"{max(reserved, 0):.1f}"]
    jobs, rows = _jobs(truth, args.recogniser), []
    jobs = {task: job for task, job in jobs.items() if not args.methods or task in args.methods}
    with tempfile.TemporaryDirectory() as name:
        install(base := Path(name))
        shutil.copytree(Path(__file__).with_name("meter_pack"), base / "custom_nodes" / "meters")
        full_size.save_flux(base / "models" / "diffusion_models" / "flux.safetensors")
        full_size.save_vae(base / "models" / "vae" / "vae.safetensors")
        torch.cuda.empty_cache()
        loaders = {"vae": node("VAELoader", vae_name="vae.safetensors")}
        if args.recogniser:
            (base / "models" / "flowchef").mkdir()
            for file in (args.recogniser, args.recogniser.with_name(DETECTOR)):
                shutil.copy(file, base / "models" / "flowchef")
            loaders["encoder"] = node("FlowChefEncoderLoader", name=args.recogniser.name)
        for mode, (dtype, options) in modes.items():
            loaders["model"] = node("UNETLoader", unet_name="flux.safetensors", weight_dtype=dtype)
            with serve(base, *options) as server:
                for task, (picture, goal, denoise) in jobs.items():
                    for steps in (2, STEPS):  # the first run loads and warms up. A new file escapes the host's cache
                        path, mask = base / "input" / f"{time.time_ns()}.png", hole if picture is truth else None
                        file = save_input(path, picture, mask)
                        figures = _measured(server, _workflow(file, goal, denoise, steps, loaders))
                    rows.append(report.row({"weights": mode, "task": task}, [figures]))
    report.table(rows, args.out / "production.md")

"""Seconds per picture on the demo model through each way in, as the area and the batch grow."""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from nodes import VAEDecode, VAEEncode, common_ksampler
from torch import Tensor

from ..demo.server import Server, install, serve
from ..demo.workflow import node, restoration, save_input
from ..host.images import to_image, to_picture
from ..nodes import DegradationLoss, FlowChefApply, FlowChefDecode, FlowChefSampler, MultiviewGuidance
from . import report
from .meters import PeakMemory
from .rig import Rig
from .tasks import TASKS
from .trials import Bench

STEPS, TURNTABLE, DAMAGE = 8, "multiview", {"scale", "blur_sigma"}
# For each task, sides and batches. 416² is ten times the area of 128².
SHAPES = {task: [(128, 1), (128, 4), (416, 1)] for task in ("box-hard", "4x-noise", "blur-noise")}
SHAPES[TURNTABLE] = [(64, 4), (192, 4)]


def _stock(rig: Rig, truth: Tensor) -> None:
    (latent,) = VAEEncode().encode(rig.vae, to_image(truth))
    prompts = rig.encode("face"), rig.encode("")
    VAEDecode().decode(rig.vae, *common_ksampler(rig.model, 0, STEPS, rig.cfg, "euler", "simple", *prompts, latent))


def _steered(rig: Rig, task: str, inputs: dict[str, Any], patch: bool) -> None:
    if task == TURNTABLE:
        guidance, (latent,) = MultiviewGuidance.execute(rig.vae, 1.0)[0], VAEEncode().encode(rig.vae, inputs["image"])
    else:
        guidance, latent = DegradationLoss.execute(rig.vae, **inputs).args
    conditions = rig.encode("face"), rig.encode(""), latent
    if patch:
        (model,) = FlowChefApply.execute(rig.model, guidance).args
        (samples,) = common_ksampler(model, 0, STEPS, rig.cfg, "euler", "simple", *conditions)
    else:
        (samples,) = FlowChefSampler.execute(rig.model, *conditions, 0, STEPS, rig.cfg, "simple", 1.0, guidance).args
    FlowChefDecode.execute(samples, rig.vae, guidance)


def _over_http(server: Server, task: str, inputs: dict[str, Any]) -> None:
    path = server.base / "input" / f"{time.time_ns()}.png"  # a new name, so that the host's cache does not answer
    file = save_input(path, to_picture(inputs["image"]), inputs.get("mask"))
    workflow = restoration(file, "face", steps=STEPS, **{key: inputs[key] for key in inputs.keys() & DAMAGE})
    if task == TURNTABLE:
        workflow["restore"] = node("MultiviewGuidance", vae=["vae", 0], strength=1.0)
        workflow["views"] = node("RepeatImageBatch", image=["picture", 0], amount=len(inputs["image"]))
        workflow["latent"] = node("VAEEncode", pixels=["views", 0], vae=["vae", 0])
        workflow["sampler"]["inputs"]["latent_image"] = ["latent", 0]
    server.run(workflow)


def _seconds(work: Callable[[], None]) -> float:
    return min(timeit.repeat(work, number=1, repeat=2))


def run(bench: Bench, args: argparse.Namespace) -> None:
    rig, rows = bench.rig, []
    with tempfile.TemporaryDirectory() as base:
        install(Path(base))
        with serve(Path(base), "--cpu") as server:
            for task in (task for task in SHAPES if not args.methods or task in args.methods):
                for side, batch in SHAPES[task]:
                    truth = F.interpolate(rig.report[0].pixels, side, mode="bilinear")
                    inputs = {"image": to_image(truth)} if task == TURNTABLE else TASKS[task].inputs(truth, 0)
                    inputs["image"] = inputs["image"].expand(batch, -1, -1, -1)
                    row = {"task": task, "size": f"{batch} x {side}²"}
                    ways = {
                        "stock": partial(_stock, rig, truth.expand(batch, -1, -1, -1)),
                        "sampler": partial(_steered, rig, task, inputs, False),
                        "patch": partial(_steered, rig, task, inputs, True),
                    }
                    if batch == 1 or task == TURNTABLE:
                        ways["HTTP"] = partial(_over_http, server, task, inputs)
                    with PeakMemory() as memory:
                        ways["sampler"]()
                    rows.append(
                        row | {way: _seconds(work) for way, work in ways.items()} | {"peak MB": memory.peak / 1e6}
                    )
                    print(report.line(rows[-1]), flush=True)
    report.table(rows, args.out / "interfaces.md")

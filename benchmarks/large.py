"""Pictures of many times the model's size: holes, tiles and costs."""

import argparse
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import psutil
import torch
from PIL import Image
from torch import Tensor

from ..cost_functions.brief import MEGAPIXEL
from ..demo.sheet import contact_sheet
from ..host.images import to_image, to_picture
from ..nodes import DegradationLoss, FlowChefDecode, FlowChefSampler
from ..steering.tiles import Tiles
from . import report
from .damage import Damage
from .meters import metered
from .photographs import STEPS, hires_fix, untouched
from .rig import Picture, Rig, spread, to_pixels
from .trials import Bench

SCALE = 4


def restored(rig: Rig, picture: Tensor, prompt: str, seed: int, **inputs: Any) -> tuple[Tensor, dict[str, float]]:
    """With the cost of sampling, at a `megapixels` of the model's size."""
    area = rig.report[0].pixels[0, 0].numel()
    inputs = {"scale": 1, "blur_sigma": 0.0, "greyscale": False, "megapixels": area / MEGAPIXEL} | inputs
    guidance, latent = DegradationLoss.execute(rig.vae, to_image(picture), strength=1.0, **inputs).args
    with metered() as cost:
        settings = rig.encode(prompt), rig.encode(""), latent, seed, STEPS, rig.cfg, "simple", 1.0
        (samples,) = FlowChefSampler.execute(rig.model, *settings, guidance).args
    return to_picture(FlowChefDecode.execute(samples, rig.vae, guidance)[0]), cost


def holes(bench: Bench, args: argparse.Namespace) -> None:
    """In a scene of 24 times the model's area, or in one of the model's pictures set into it. The crop by hand is a
    square of the model's size with the hole somewhere inside: in the second case, exactly that picture."""
    rig, side, runs = bench.rig, args.size, dict[tuple[str, str], list[dict[str, float]]]()
    scenes = [to_pixels(Image.open(path), round(side * 24**0.5)) for path in sorted(args.scenes.iterdir())]
    for (seed, inset), kind in product(enumerate(spread(rig.report, args.count)), ("scene", "inset")):
        dice, scene, mask = random.Random(seed), scenes[seed % len(scenes)].clone(), torch.zeros(1, side, side)
        top, left = (dice.randrange(side // 5, side // 2) for _ in range(2))
        mask[:, top : top + side // 3, left : left + side // 3] = 1
        top, left = (dice.randrange(scene.shape[-1] - side) for _ in range(2))
        box, whole = (..., slice(top, top + side), slice(left, left + side)), torch.zeros_like(scene[:, 0])
        truth, prompt = (inset.pixels, inset.prompt) if kind == "inset" else (scene[box].clone(), args.scene_prompt)
        scene[box], whole[box] = truth, mask
        for name, picture, hole in (("by hand", truth, mask), ("FlowChef", scene, whole)):
            result, cost = restored(rig, picture, prompt, seed, mask=hole)
            distance = bench.distance(result if picture is truth else result[box], truth)
            runs.setdefault((kind, name), []).append({"distance": distance, "seconds": cost["seconds"]})
    rows = [report.row({"hole in": kind, "crop": name}, each) for (kind, name), each in runs.items()]
    report.table(rows, args.out / "large-holes.md")


def _seam(result: Tensor, truth: Tensor, lines: Sequence[int]) -> float:
    """The step across those lines, over that elsewhere, over the same of the truth."""

    def relative(picture: Tensor) -> float:
        steps = picture.diff(dim=3).abs().mean((0, 1, 2)) + picture.diff(dim=2).abs().mean((0, 1, 3))
        return float(steps[[line - 1 for line in lines]].mean() / steps.mean())

    return relative(result) / relative(truth)


def tiles(bench: Bench, args: argparse.Namespace) -> None:
    rig, side, damage = bench.rig, args.size, Damage(shrink=SCALE)
    paths = spread(sorted(args.scenes.iterdir()), args.count)
    truths = [Picture("", args.scene_prompt, to_pixels(Image.open(path), SCALE * side)) for path in paths]
    layout = Tiles.of((SCALE * side,) * 2, side**2, 16)
    abutting = [slice(start, start + side) for start in range(0, SCALE * side, side)]

    def one_by_one(small: Tensor, truth: Picture) -> Tensor:
        grid = Tiles(abutting, abutting)
        return grid.blended(
            restored(rig, small[(..., *box)], truth.prompt, 1, scale=SCALE)[0] for box in grid.boxes(SCALE)
        )

    def tiled_fix(denoise: float, small: Tensor, truth: Picture) -> Tensor:
        parts = (untouched(small, truth)[(..., *box)] for box in layout.boxes())
        return layout.blended(
            hires_fix(rig, denoise, each, Picture("", truth.prompt, each), damage, 0) for each in parts
        )

    ways: dict[str, Callable[[Tensor, Picture], Tensor]] = {
        "Lanczos": untouched,
        "FlowChef": lambda small, truth: restored(rig, small, truth.prompt, 1, scale=SCALE)[0],
        "tile by tile": one_by_one,
        **{f"tiled hires fix, {each}": partial(tiled_fix, each) for each in (0.08, 0.2, 0.4)},
    }
    middles = [(a.stop + b.start) // 2 for a, b in pairwise(layout.rows)]
    rows, sheet = [], {"truth": [each.pixels for each in truths]}
    for name, way in ways.items():
        if args.methods and name not in args.methods:
            continue
        with metered() as cost:
            sheet[name] = [way(damage(each.pixels, 0), each) for each in truths]
        lines = [each.start for each in abutting[1:]] if way is one_by_one else middles
        pairs = zip(sheet[name], sheet["truth"], strict=True)
        runs = [{"distance": bench.distance(*pair), "seam": _seam(*pair, lines)} for pair in pairs]
        rows.append(
            report.row({"method": name, **{key: cost[key] / len(truths) for key in ("calls", "seconds")}}, runs)
        )
    report.table(rows, args.out / "large-tiles.md")
    contact_sheet(sheet, args.out / "large-tiles.png")


def costs(bench: Bench, args: argparse.Namespace) -> None:
    """From the node to the finished picture, with the model's calls and the VAE's passes. Linux only."""
    rows, tile = [], bench.rig.report[0].pixels
    for task, height, width in [
        ("hole", 5504, 8256),
        *(("4x", 750 // each, 1000 // each) for each in (4, 2, 1)[: args.count]),
    ]:
        picture = to_picture(
            to_image(tile)
            .repeat(1, height // args.size + 1, width // args.size + 1, 1)[:, :height, :width]
            .contiguous()
        )
        inputs: dict[str, Any] = {
            "scale": SCALE,
        }
        if task == "hole":
            inputs = {"mask": torch.zeros(1, height, width)}
            inputs["mask"][:, 3000:3040, 4000:4040] = 1
        before = psutil.Process().memory_info().rss / 2**20
        Path("/proc/self/clear_refs").write_text("5")  # resets the process's peak
        with metered() as cost:
            result, sampling = restored(bench.rig, picture, "", 0, **inputs)
        figures = {"seconds": cost["seconds"], "of them sampling": sampling["seconds"]}
        peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        figures["peak MB"] = int(peak) / 1024 - before
        rows.append(report.row({"task": task, "megapixels": result[0, 0].numel() / 1e6}, [figures]))
        report.table(rows, args.out / "large-costs.md")
        del result

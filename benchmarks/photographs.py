"""Restoration with nothing stated, on damage that was made outside the pack, against what users have."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from kornia.metrics import psnr
from nodes import VAEDecode, VAEEncode, common_ksampler
from PIL import Image, ImageFilter
from scipy import ndimage
from torch import Tensor
from torchvision.transforms.v2.functional import center_crop, pil_to_tensor, to_pil_image

from ..demo.sheet import contact_sheet
from ..host.images import to_image, to_picture
from ..nodes import DegradationLoss, FlowChefDecode, FlowChefSampler
from . import report
from .damage import KINDS, Damage
from .rig import Picture, Rig, spread
from .trials import Bench

STEPS = 8
Way = Callable[[Tensor, Picture, Damage, int], Tensor]
"""From a damaged picture, its truth (for the prompt and the size alone), the damage and a seed, to a result."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("photographs")
    group.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS), metavar="KIND")
    group.add_argument("--scenes", type=Path, help="a folder of sharp photographs; every third is for tuning")
    group.add_argument("--crop", type=int, default=256, help="the side of the part of each that is used")
    group.add_argument("--damaged", type=Path, help="for the real suite: a folder of pictures with real damage")
    group.add_argument("--scales", type=int, nargs="+", default=[1, 2], help="at which each of those is restored")
    group.add_argument("--scene-prompt", default="", help="the prompt for both")


def ours(rig: Rig, told: bool, damaged: Tensor, truth: Picture, damage: Damage, seed: int) -> Tensor:
    stated = damage.told(seed) if told else {"blur_sigma": -1.0}
    guidance, latent = DegradationLoss.execute(
        rig.vae, to_image(damaged), damage.scale, greyscale=False, strength=1.0, **stated
    ).args
    inputs = rig.encode(truth.prompt), rig.encode(""), latent, seed + 1, STEPS, rig.cfg, "simple", 1.0
    samples = FlowChefSampler.execute(rig.model, *inputs, guidance)[0]
    return to_picture(FlowChefDecode.execute(samples, rig.vae, guidance)[0])


def _lanczos(damaged: Tensor, truth: Picture) -> Image.Image:
    return to_pil_image(damaged[0]).resize(tuple(truth.pixels.shape[:1:-1]), Image.Resampling.LANCZOS)


def untouched(damaged: Tensor, truth: Picture, *_: Any) -> Tensor:
    return pil_to_tensor(_lanczos(damaged, truth))[None] / 255


def unsharp(radius: float, percent: int, threshold: int, damaged: Tensor, truth: Picture, *_: Any) -> Tensor:
    return (
        pil_to_tensor(_lanczos(damaged, truth).filter(ImageFilter.UnsharpMask(radius, percent, threshold)))[None] / 255
    )


def richardson_lucy(rounds: int, sigma: float, damaged: Tensor, truth: Picture, damage: Damage, seed: int) -> Tensor:
    """It is given the true blur, with a Gaussian of `sigma` on top."""
    observed = estimate = np.asarray(_lanczos(damaged, truth)) / 255 + 1e-3

    def blurred(values: Any) -> Any:  # every kernel here is its own adjoint
        return ndimage.gaussian_filter(damage.blurred(values, seed), (sigma, sigma, 0))

    for _ in range(rounds):
        estimate = estimate * blurred(observed / blurred(estimate))
    return torch.from_numpy(estimate - 1e-3).float().movedim(-1, 0)[None].clamp(0, 1)


def hires_fix(rig: Rig, denoise: float, damaged: Tensor, truth: Picture, _: Damage, seed: int) -> Tensor:
    (latent,) = VAEEncode().encode(rig.vae, to_image(untouched(damaged, truth)))
    inputs = seed + 1, STEPS, rig.cfg, "euler", "simple", rig.encode(truth.prompt), rig.encode(""), latent, denoise
    return to_picture(VAEDecode().decode(rig.vae, *common_ksampler(rig.model, *inputs))[0])


def _rivals(rig: Rig) -> dict[str, list[Way]]:
    masks = product(
        (0.3, 0.5, 0.7, 1, 1.5, 2, 3, 4.5), (0, 50, 100, 200, 350, 600, 1000, 1800, 3000, 6000, 12000), (0, 4)
    )
    return {
        "unsharp": [partial(unsharp, *setting) for setting in masks],
        "Richardson-Lucy": [
            partial(richardson_lucy, *each) for each in product((1, 4, 12, 35, 100, 250, 600, 1500), (0, 0.7))
        ],
        "hires fix": [partial(hires_fix, rig, denoise) for denoise in (0.03, 0.08, 0.16, 0.3, 0.45, 0.6)],
    }


def _scenes(args: argparse.Namespace) -> tuple[list[Picture], list[Picture]]:
    """To report on, and to tune on."""
    paths = sorted(args.scenes.iterdir()) if args.scenes else []
    crops = [center_crop(pil_to_tensor(Image.open(path).convert("RGB")), [args.crop])[None] / 255 for path in paths]
    scenes = [Picture(path.stem, args.scene_prompt, crop) for path, crop in zip(paths, crops, strict=True)]
    return [each for place, each in enumerate(scenes) if place % 3 != 2], scenes[2::3]


def run(bench: Bench, args: argparse.Namespace) -> None:
    rig, (scenes, spare), rows = bench.rig, _scenes(args), []
    pictures, tuning = (
        [*spread(rig.report, args.count), *spread(scenes, args.count)],
        [*spread(rig.tuning, args.tuning_count), *spare[:1]],
    )

    def results(way: Way, damage: Damage, cases: Sequence[Picture]) -> list[Tensor]:
        return [way(damage(each.pixels, seed), each, damage, seed) for seed, each in enumerate(cases, 1000)]

    def distance(found: Sequence[Tensor], cases: Sequence[Picture]) -> float:
        return fmean(bench.distance(result, case.pixels) for result, case in zip(found, cases, strict=True))

    for kind in args.kinds:
        damage, sheet = KINDS[kind], {"truth": [each.pixels for each in pictures]}
        ways: dict[str, list[Way]] = {"input": [untouched], "measured": [partial(ours, rig, False)]}
        ways |= {"told": [partial(ours, rig, True)], **_rivals(rig)}
        for name, ladder in ways.items():
            if name != "input" and args.methods and name not in args.methods:
                continue
            scores = [distance(results(way, damage, tuning), tuning) for way in ladder] if ladder[1:] else [0.0]
            way = ladder[scores.index(min(scores))]
            sheet[name] = results(way, damage, pictures)
            decibels, before = (
                torch.stack([psnr(*pair, 1.0) for pair in zip(sheet[each], sheet["truth"], strict=True)])
                for each in (name, "input")
            )
            figures = {"distance": distance(sheet[name], pictures)}
            figures |= {"psnr": float(decibels.mean()), "worst change in dB": float((decibels - before).min())}
            setting = [each for each in getattr(way, "args", ()) if not isinstance(each, Rig | bool)]
            rows.append(report.row({"kind": kind, "method": name, "setting": setting or ""}, [figures]))
        contact_sheet(sheet, args.out / f"{kind}.png")
        report.table(rows, args.out / "photographs.md")

"""Scores of results against their truth, each shaped (1, 3, height, width)."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import sqrt
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
from kornia.filters import box_blur
from kornia.metrics import psnr, ssim
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import alexnet

Distance = Callable[[Tensor, Tensor], float]


class Lpips:
    """LPIPS v0.1, from one file with torchvision's AlexNet `features.*` and the heads `lin0` to `lin4`."""

    def __init__(self, path: Path) -> None:
        weights = load_file(path)
        self.layers = alexnet().features.requires_grad_(False)
        self.layers.load_state_dict({key: weights[f"features.{key}"] for key in self.layers.state_dict()})
        self.heads = [weights[f"lin{depth}.model.1.weight"] for depth in range(5)]

    def __call__(self, result: Tensor, truth: Tensor) -> float:
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        pair, heads, distance = (torch.cat([result, truth]) - mean) / deviation, iter(self.heads), 0.0
        for layer in self.layers:
            pair = layer(pair)
            if isinstance(layer, torch.nn.ReLU):
                distance += float((next(heads) * F.normalize(pair, eps=1e-10).diff(dim=0) ** 2).sum(1).mean())
        return distance


def detail(picture: Tensor, region: Tensor) -> Tensor:
    """The high-pass RMS there."""
    power = (picture - box_blur(picture, 3)).square()
    return ((power * region).mean() / region.mean()).sqrt()


def jump(picture: Tensor, hole: Tensor) -> Tensor:
    """The summed difference between neighbours on either side of the hole's rim."""
    down, across = ((picture.diff(dim=axis) * hole.diff(dim=axis)).abs().sum() for axis in (-2, -1))
    return down + across


def dissimilarity(first: Tensor, second: Tensor) -> float:
    """What stands in for LPIPS where that has no weights."""
    return max(0.0, 1 - float(ssim(first, second, 11).mean()))


def score(draws: Sequence[Tensor], truth: Tensor, hole: Tensor | None, distance: Distance) -> dict[str, float]:
    """Of one case. True samples have the least energy, so a blur, which has the least distance, cannot win."""
    region, errors = torch.ones(()) if hole is None else hole, [distance(each, truth) for each in draws]
    scores = {"distance": fmean(errors), "psnr": fmean(float(psnr(each, truth, 1.0)) for each in draws)}
    if apart := [distance(*pair) for pair in combinations(draws, 2)]:
        scores |= {"energy": fmean(map(sqrt, errors)) - fmean(map(sqrt, apart)) / 2, "apart": fmean(apart)}
    for name, measure in {"detail": detail, **({} if hole is None else {"seam": jump})}.items():
        scores[name] = fmean(float(measure(each, region)) for each in draws)
        scores[f"true {name}"] = float(measure(truth, region))
    return scores

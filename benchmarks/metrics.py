"""Scores of one result against its truth, both shaped (1, 3, height, width)."""

from pathlib import Path

import torch
import torch.nn.functional as F
from kornia.filters import box_blur
from kornia.metrics import psnr, ssim
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import alexnet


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
    return ((picture - box_blur(picture, 3)).abs() * region).sum()


def jump(picture: Tensor, hole: Tensor) -> Tensor:
    """The summed difference between neighbours on either side of the hole's rim."""
    down, across = ((picture.diff(dim=axis) * hole.diff(dim=axis)).abs().sum() for axis in (-2, -1))
    return down + across


def score(result: Tensor, truth: Tensor, hole: Tensor | None, lpips: Lpips | None) -> dict[str, float]:
    """Detail and seam are ratios to the truth's own, so 1 is right. Detail under 1 is mush; over 1, grain."""
    region = torch.ones(()) if hole is None else hole
    scores = {
        "psnr": float(psnr(result, truth, 1.0)),
        "ssim": float(ssim(result, truth, 11).mean()),
        "detail": float(detail(result, region) / detail(truth, region)),
    }
    if hole is not None:
        scores["seam"] = float(jump(result, hole) / jump(truth, hole))
    if lpips:
        scores["lpips"] = lpips(result, truth)
    return scores

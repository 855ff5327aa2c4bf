"""Networks that score results and never steer them. Pictures are (batch, 3, height, width) in [0, 1]."""

import argparse
import zipfile
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import normalize
from transformers import AutoModel

from ..demo import CLASSES, SIZE
from .rig import to_pixels

FLOWERS = CLASSES[:5]
DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"


@cache
def _network(name: str) -> torch.nn.Module:
    return AutoModel.from_pretrained(name, use_safetensors=True).requires_grad_(False)


def _prepared(picture: Tensor, side: int) -> Tensor:
    resized = F.interpolate(picture, (side, side), mode="bicubic", antialias=True)
    return normalize(resized, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def tokens(picture: Tensor) -> Tensor:
    """DINOv2's class token, then its 12 x 12 patch tokens, each of length 1."""
    return F.normalize(_network(DINO)(_prepared(picture, 168)).last_hidden_state, dim=-1)


def structure_distance(first: Tensor, second: Tensor) -> float:
    """Between the self-similarity matrices of two pictures' `tokens`, which ignore appearance."""
    first, second = (each[:, 1:] @ each[:, 1:].mT for each in (first, second))
    return float((first - second).square().mean())


def ridge(features: Tensor, labels: Tensor) -> Tensor:
    """The weights of a linear classifier, in closed form."""
    return torch.linalg.solve(
        features.T @ features + torch.eye(features.shape[1]), features.T @ F.one_hot(labels).float()
    )


class FlowerProbe:
    """A linear classifier on DINOv2's class token, fitted to an archive with a folder for each flower."""

    def __init__(self, archive: Path, each: int = 60) -> None:
        self.archive, self.each = archive, each

    def photographs(self, flower: str) -> Sequence[Tensor]:
        with zipfile.ZipFile(self.archive) as files:
            names = sorted(name for name in files.namelist() if Path(name).parent.name.startswith(flower))
            return [
                to_pixels(Image.open(files.open(name)), SIZE) for name in names[:: len(names) // self.each][: self.each]
            ]

    @cached_property
    def weights(self) -> Tensor:
        features = torch.cat([tokens(torch.cat(list(self.photographs(flower))))[:, 0] for flower in FLOWERS])
        return ridge(features, torch.arange(len(FLOWERS)).repeat_interleave(self.each))

    def score(self, seen: Tensor, flower: str) -> float:
        """About 1 for a photograph of that flower, and 0 for one of another."""
        return float(seen[0, 0] @ self.weights[:, FLOWERS.index(flower)])

    def __call__(self, seen: Tensor) -> str:
        """The flower in one picture's `tokens`."""
        return FLOWERS[int((seen[0, 0] @ self.weights).argmax())]


def flower_probe(args: argparse.Namespace) -> FlowerProbe:
    if not args.flowers:
        raise SystemExit("This suite is judged by a classifier of flowers, so it needs --flowers.")
    return FlowerProbe(args.flowers)

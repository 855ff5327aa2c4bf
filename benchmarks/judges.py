"""Networks that score results and never steer them. Pictures are (batch, 3, height, width) in [0, 1]."""

import argparse
import zipfile
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import normalize
from transformers import AutoModel

from ..cost_functions.losses.subject import foreground
from ..demo import CLASSES, SIZE
from ..networks.dino import IMAGENET
from .rig import to_pixels

FLOWERS = CLASSES[:5]
DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"


@cache
def _network(name: str) -> torch.nn.Module:
    return AutoModel.from_pretrained(name, use_safetensors=True).requires_grad_(False)


def prepared(picture: Tensor, side: int) -> Tensor:
    resized = F.interpolate(picture, (side, side), mode="bicubic", antialias=True)
    return normalize(resized, *IMAGENET)


def tokens(picture: Tensor) -> Tensor:
    """DINOv2's class token, then its 12 x 12 patch tokens, each of length 1."""
    return F.normalize(_network(DINO)(prepared(picture, 168)).last_hidden_state, dim=-1)


def structure_distance(first: Tensor, second: Tensor) -> float:
    """Between the self-similarity matrices of two pictures' `tokens`, which ignore appearance."""
    first, second = (each[:, 1:] @ each[:, 1:].mT for each in (first, second))
    return float((first - second).square().mean())


def appearance(picture: Tensor) -> Tensor:
    """ResNet-50's summary of a picture, of length 1."""
    return F.normalize(_network(RESNET)(prepared(picture, 160)).pooler_output.flatten(1))


def style_distance(picture: Tensor, reference: Tensor) -> float:
    """Between Gram matrices of ResNet-50's first three stages, relative to the reference's own."""
    stages = _network(RESNET)(prepared(torch.cat([picture, reference]), 160), output_hidden_states=True).hidden_states
    grams = [stage.flatten(2) @ stage.flatten(2).mT for stage in stages[:3]]
    return fmean(float((first - second).norm() / second.norm()) for first, second in grams)


def ridge(features: Tensor, labels: Tensor) -> Tensor:
    """The weights of a linear classifier, in closed form."""
    return torch.linalg.solve(
        features.T @ features + torch.eye(features.shape[1]), features.T @ F.one_hot(labels).float()
    )


def photographs(args: argparse.Namespace, each: int = 60, first: int = 0) -> dict[str, Tensor]:
    """Of each flower. Sets that begin at another `first` share none."""
    if not args.flowers:
        raise SystemExit("This suite is judged by a classifier of flowers, so it needs --flowers.")
    found = {}
    with zipfile.ZipFile(args.flowers) as files:
        for flower in FLOWERS:
            names = sorted(name for name in files.namelist() if Path(name).parent.name.startswith(flower))
            chosen = names[first :: len(names) // each][:each]
            found[flower] = torch.cat([to_pixels(Image.open(files.open(name)), SIZE) for name in chosen])
    return found


def labels_of(examples: dict[str, Tensor]) -> Tensor:
    return torch.cat([torch.full((len(each),), label) for label, each in enumerate(examples.values())])


class FlowerProbe:
    """Linear classifiers on DINOv2's tokens."""

    def __init__(self, examples: dict[str, Tensor]) -> None:
        self.names, self.examples = list(examples), examples
        self.tokens = torch.cat([tokens(each) for each in examples.values()])
        self.weights = ridge(self.tokens[:, 0], labels_of(examples))

    def score(self, seen: Tensor, name: str) -> float:
        """About 1 for a photograph of that class, and 0 for one of another."""
        return float(seen[0, 0] @ self.weights[:, self.names.index(name)])

    def __call__(self, seen: Tensor) -> str:
        """The class of one picture's `tokens`."""
        return self.names[int((seen[0, 0] @ self.weights).argmax())]

    @cached_property
    def shapes(self) -> Tensor:
        """Where each example's flower is. Model-labelled: the patches least like the picture's border."""
        return torch.cat([foreground(each[1:]) for each in self.tokens])

    @cached_property
    def patch_weights(self) -> Tensor:
        return ridge(self.tokens[:, 1:].flatten(0, 1), self.shapes.flatten().long())

    def shape(self, seen: Tensor) -> Tensor:
        """1 at the patches that show a flower."""
        return (seen[0, 1:] @ self.patch_weights).argmax(1).view_as(self.shapes[:1]).float()

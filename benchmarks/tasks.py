"""The holes and the damage of the restore suite."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from ..host.images import to_image
from .damage import Damage, curve

Painter = Callable[[ImageDraw.ImageDraw, int, random.Random], None]


def box(share: float) -> Painter:
    def paint(canvas: ImageDraw.ImageDraw, size: int, _: random.Random) -> None:
        first = round(size * (1 - share) / 2)
        canvas.rectangle([first, first, size - first - 1, size - first - 1], fill=255)

    return paint


def strokes(canvas: ImageDraw.ImageDraw, size: int, dice: random.Random) -> None:
    path = [(size * dice.uniform(0.1, 0.9), size * dice.uniform(0.1, 0.9)) for _ in range(5)]
    canvas.line(path, fill=255, width=size // 8, joint="curve")


def disc_mask(size: int, radius: float, down: float = 0, across: float = 0) -> Tensor:
    """The picture spans -1 to 1."""
    line = torch.linspace(-1, 1, size)
    return ((line[:, None] - down) ** 2 + (line - across) ** 2 < radius**2).float()[None, None]


@dataclass(frozen=True)
class Task:
    damage: Damage = field(default_factory=Damage)
    holes: Sequence[Painter] = ()
    """Each picture is a case with each."""

    @property
    def variants(self) -> range:
        return range(max(1, len(self.holes)))

    def inputs(self, truth: Tensor, seed: int, variant: int = 0) -> dict[str, Any]:
        """Of DegradationLoss. The blur is stated, and the noise is not."""
        picture, told = self.damage(truth, seed), self.damage.told(seed)
        inputs: dict[str, Any] = told | {"scale": self.damage.scale, "noise": -1.0, "greyscale": False, "strength": 1.0}
        if self.holes:
            canvas = Image.new("L", (picture.shape[-1],) * 2)
            self.holes[variant](ImageDraw.Draw(canvas), canvas.width, random.Random(seed))
            inputs["mask"] = pil_to_tensor(canvas) / 255
            picture = picture.masked_fill(inputs["mask"] > 0, 0.5)
        return inputs | {"image": to_image(picture)}


# "easy" and "hard" are the settings of the paper's section 5.1.1.
HOLES = {"box-easy": box(20 / 64), "box-hard": box(30 / 64), "strokes": strokes}
TASKS = {
    "holes": Task(holes=list(HOLES.values())),
    "4x": Task(Damage(shrink=4)),
    "4x-noise": Task(Damage(shrink=4, noise=0.02)),
    "blur-noise": Task(Damage(gaussian=3, noise=0.02)),
    "2x-jpeg": Task(Damage(shrink=2, jpeg=40)),
    "motion": Task(Damage(drawn=curve(), noise=0.01)),
    "upscale-easy": Task(Damage(shrink=2, noise=0.05)),
    "upscale-hard": Task(Damage(shrink=4, noise=0.05)),
    "blur-easy": Task(Damage(gaussian=1, noise=0.05)),
    "blur-hard": Task(Damage(drawn=np.exp(-(np.mgrid[-5:6, -5:6] ** 2).sum(0) / 200), noise=0.05)),
    **{name: Task(holes=[hole]) for name, hole in HOLES.items()},
}

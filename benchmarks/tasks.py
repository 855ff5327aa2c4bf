"""The damage that the benchmark does to pictures."""

import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from ..cost_functions.resample import gaussian_kernel
from ..cost_functions.restore.operators import Operator, blur_kernel
from ..host.images import to_image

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


def _shake() -> Tensor:
    canvas = Image.new("L", (15 * 8, 15 * 8))
    ImageDraw.Draw(canvas).line([(12, 84), (44, 48), (84, 44), (108, 72)], fill=255, width=8, joint="curve")
    return pil_to_tensor(canvas.reduce(8))[0].float()


@dataclass(frozen=True)
class Task:
    hole: Painter | None = None
    scale: int = 1
    blur_sigma: float = 0.0
    kernel: Tensor | None = None
    noise: float = 0.0
    jpeg: int = 0

    def damage(self, truth: Tensor, seed: int) -> dict[str, Any]:
        """The inputs of DegradationLoss. The noise level is not among them: it must be estimated."""
        kernel = None if self.kernel is None else self.kernel / self.kernel.sum()
        # A camera blurs in light from beyond the frame, which no method is told about.
        blurred = Operator(1, blur_kernel(self.blur_sigma, kernel))(F.pad(truth, (16,) * 4, mode="reflect"))
        picture = F.avg_pool2d(blurred[..., 16:-16, 16:-16], self.scale)
        picture = picture + self.noise * torch.randn(picture.shape, generator=torch.Generator().manual_seed(seed))
        file = io.BytesIO()
        to_pil_image((255 * picture[0].clamp(0, 1)).round().byte()).save(
            file, "JPEG" if self.jpeg else "PNG", quality=self.jpeg
        )
        picture = pil_to_tensor(Image.open(file))[None] / 255
        inputs: dict[str, Any] = {
            "scale": self.scale,
            "blur_sigma": self.blur_sigma,
            "greyscale": False,
            "strength": 1.0,
        }
        if kernel is not None:
            inputs["kernel"] = (kernel / kernel.max())[None, :, :, None].expand(-1, -1, -1, 3)
        if self.hole:
            canvas = Image.new("L", (picture.shape[-1],) * 2)
            self.hole(ImageDraw.Draw(canvas), canvas.width, random.Random(seed))
            inputs["mask"] = pil_to_tensor(canvas) / 255
            picture = picture.masked_fill(inputs["mask"] > 0, 0.5)
        return inputs | {"image": to_image(picture)}


# "easy" and "hard" are the settings of the paper's section 5.1.1.
TASKS = {
    "box-easy": Task(hole=box(20 / 64)),
    "box-hard": Task(hole=box(30 / 64)),
    "strokes": Task(hole=strokes),
    "4x": Task(scale=4),
    "4x-noise": Task(scale=4, noise=0.02),
    "blur-noise": Task(blur_sigma=3, noise=0.02),
    "upscale-easy": Task(scale=2, noise=0.05),
    "upscale-hard": Task(scale=4, noise=0.05),
    "blur-easy": Task(blur_sigma=1, noise=0.05),
    "blur-hard": Task(kernel=gaussian_kernel(10)[35:46, 35:46], noise=0.05),
    "motion": Task(kernel=_shake(), noise=0.01),
    "2x-jpeg": Task(scale=2, jpeg=40),
}

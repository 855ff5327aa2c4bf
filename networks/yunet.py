"""The YuNet face detector, from kornia's weight file. kornia's own class downloads that file when it is made."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

ANCHORS = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # box sides, for each stride
CONFIDENCE = 0.6


class Faces(NamedTuple):
    boxes: Tensor
    """Left, top, right, bottom."""
    points: Tensor
    """Eyes, nose and corners of the mouth, as x + iy."""
    scores: Tensor


class YuNet:
    """Small enough to stay on the CPU."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = {key: value.float() for key, value in weights.items()}

    def __call__(self, picture: Tensor) -> Faces:
        """The faces in one picture of at least 64 x 64, the surest first."""
        x = self._unit(self._norm(self._conv(255 * picture.flip(1), "model0.conv1", 2), "model0.bn1"), "model0.conv2")
        x, found = self._block(self._block(F.max_pool2d(x, 2), "model1"), "model2"), []
        for place, (stride, sides) in enumerate(ANCHORS.items()):
            x = self._block(F.max_pool2d(x, 2), f"model{place + 3}")
            found.append(_read(self._block(x, f"head.{place}")[0], stride, sides))
        boxes, points, scores = (torch.cat(parts) for parts in zip(*found, strict=True))
        kept = nms(boxes, scores, 0.3)
        return Faces(boxes[kept], points[kept], scores[kept])

    def _conv(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2, groups=x.shape[1] // kernel.shape[1])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        mean, variance, gain, bias = (
            self.weights[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(x, mean, variance, gain, bias).relu()

    def _unit(self, x: Tensor, name: str) -> Tensor:
        x = self._conv(self._conv(x, f"{name}.conv1"), f"{name}.conv2")
        return self._norm(x, f"{name}.bn") if f"{name}.bn.weight" in self.weights else x

    def _block(self, x: Tensor, name: str) -> Tensor:
        return self._unit(self._unit(x, f"{name}.conv1"), f"{name}.conv2")


def _read(output: Tensor, stride: int, sides: tuple[int, ...]) -> Faces:
    """Each anchor has 17 values: centre, size, five points, two class logits and an overlap."""
    output = output.movedim(0, -1).unflatten(-1, (len(sides), 17))
    scores = (output[..., 14:16].softmax(-1)[..., 1] * output[..., 16].clamp(0, 1)).sqrt()
    row, column, anchor = places = (scores > CONFIDENCE).nonzero(as_tuple=True)
    values, side = output[places][:, :14].reshape(-1, 7, 2), torch.tensor(sides)[anchor, None, None]
    points = stride * (torch.stack([column, row], 1)[:, None] + 0.5) + 0.1 * side * values
    half = side[:, 0] * (0.2 * values[:, 1]).exp() / 2
    boxes = torch.cat([points[:, 0] - half, points[:, 0] + half], 1)
    return Faces(boxes, torch.complex(points[:, 2:, 0], points[:, 2:, 1]), scores[places])

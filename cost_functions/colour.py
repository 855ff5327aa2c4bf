"""Brightness and colour differences of RGB pictures."""

import torch
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)


def luma(picture: Tensor) -> Tensor:
    red, green, blue = picture.split(1, dim=1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def chroma(picture: Tensor) -> Tensor:
    return picture - luma(picture)


def to_opponent(picture: Tensor) -> Tensor:
    """Brightness and two colour differences, each scaled so that white noise in RGB keeps its size."""
    if picture.shape[1] == 1:
        return picture
    brightness = luma(picture)
    return torch.cat(
        [brightness / 0.669, (picture[:, 2:] - brightness) / 1.104, (picture[:, :1] - brightness) / 0.921], 1
    )


def from_opponent(planes: Tensor) -> Tensor:
    if planes.shape[1] == 1:
        return planes
    brightness, blue, red = 0.669 * planes[:, :1], 1.104 * planes[:, 1:2], 0.921 * planes[:, 2:]
    return brightness + torch.cat([red, -(LUMA[0] * red + LUMA[2] * blue) / LUMA[1], blue], 1)


def own_colour(picture: Tensor, weight: Tensor) -> Tensor:
    """For each pixel of one small picture, the colour that its brightness does not explain. Sepia has none."""
    weight = weight.flatten()[:, None].double() + 1e-6
    tones = weight * luma(picture).flatten()[:, None] ** torch.arange(4)
    colours = weight * to_opponent(picture)[0, 1:].flatten(1).T
    return (colours - tones @ (torch.linalg.pinv(tones) @ colours)).norm(dim=1).float()

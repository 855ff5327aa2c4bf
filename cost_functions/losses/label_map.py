"""Reads a user's painted map, with a legend that says which colour is which class."""

from contextlib import suppress

import torch
from PIL import ImageColor
from torch import Tensor

TOLERANCE = 0.3  # a pixel further than this from every colour of the legend is unlabelled


def read_legend(text: str) -> dict[str, list[float]]:
    """From lines such as `sky: #3366ff` or `tree = green`, each class name with its RGB."""
    legend = {}
    for line in filter(str.strip, text.replace("\ufeff", "").replace(";", "\n").splitlines()):
        name, _, colour = (part.strip() for part in line.replace("=", ":").rpartition(":"))
        rgb: tuple[int, ...] = ()
        with suppress(ValueError):
            rgb = ImageColor.getrgb(colour)[:3]
        if not name or not rgb:
            raise ValueError(
                f'With a label map, each line of classes is like "sky: #3366ff", not "{line.strip()[:99]}".'
            )
        if name in legend:
            raise ValueError(f'"{name}" is in classes twice. Give each class one colour.')
        legend[name] = [value / 255 for value in rgb]
    if not legend:
        raise ValueError('With a label map, classes needs a line for each colour, like "sky: #3366ff".')
    return legend


def read_shapes(label_map: Tensor, legend: dict[str, list[float]]) -> Tensor:
    """A plane for each line of the legend. A pixel goes to the nearest colour, which forgives JPEG and soft rims."""
    colours = torch.tensor(list(legend.values()))[:, None, :, None, None]
    distance, nearest = torch.stack([(label_map - colour).norm(dim=1) for colour in colours], 1).min(1, keepdim=True)
    shapes = (nearest == torch.arange(len(legend))[:, None, None]) & (distance < TOLERANCE)
    for name, present in zip(legend, shapes.transpose(0, 1).flatten(1).any(1), strict=True):
        if not present:
            raise ValueError(f'The label map has no pixel in the colour of "{name}".')
    return shapes.float()

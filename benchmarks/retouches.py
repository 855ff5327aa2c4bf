"""Edits that are easily taken for drift. Each turns a photograph into a source and what the edit should make of it."""

from collections.abc import Callable

import torch
from PIL import ImageDraw, ImageFont
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from ..cost_functions.colour import luma
from ..cost_functions.resample import blur

Pair = tuple[Tensor, Tensor]


def _drawn(photo: Tensor, draw: Callable[[ImageDraw.ImageDraw, int, int], object]) -> Tensor:
    image = to_pil_image((255 * photo[0]).round().byte())
    draw(ImageDraw.Draw(image), *image.size)
    return pil_to_tensor(image)[None] / 255


def wire(photo: Tensor) -> Pair:
    return _drawn(photo, lambda pen, w, h: pen.line([0, 0.2 * h, w, 0.45 * h], (25, 25, 25), 2)), photo


def text(photo: Tensor) -> Pair:
    def sign(words: str) -> Tensor:
        def draw(pen: ImageDraw.ImageDraw, width: int, height: int) -> None:
            left, top = width // 2 - 50, height // 2
            pen.rectangle([left - 4, top - 2, left + 96, top + 20], (225, 220, 205))
            pen.text((left, top), words, (40, 40, 50), ImageFont.load_default(16))

        return _drawn(photo, draw)

    return sign("OPEN 9 to 5"), sign("SHUT 8 to 6")


def sharpen(photo: Tensor) -> Pair:
    return blur(photo, 1.0), photo


def denoise(photo: Tensor) -> Pair:
    grain = torch.randn(photo.shape, generator=torch.Generator().manual_seed(0))
    return (photo + 0.04 * grain).clamp(0, 1), photo


def colourise(photo: Tensor) -> Pair:
    return luma(photo).expand_as(photo), photo


def to_grey(photo: Tensor) -> Pair:
    return colourise(photo)[::-1]


def subject(photo: Tensor) -> Tensor:
    """An oval over a quarter of the picture."""
    down, across = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in photo.shape[-2:]), indexing="ij")
    return ((down / 0.7) ** 2 + (across / 0.45) ** 2 < 1).float()[None, None]


def backdrop(photo: Tensor) -> Pair:
    shade = torch.linspace(0.9, 1.05, photo.shape[-1])
    before, after = (
        (torch.tensor(each)[:, None, None] * shade).expand_as(photo) for each in ([0.7, 0.7, 0.68], [0.55, 0.68, 0.82])
    )
    return before.lerp(photo, subject(photo)), after.lerp(photo, subject(photo))


RETOUCHES = {each.__name__: each for each in (wire, text, sharpen, denoise, colourise, to_grey, backdrop)}

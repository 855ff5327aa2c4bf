"""Labelled rows of pictures in one file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

LABEL, CELL, GAP = 150, 192, 4


def contact_sheet(rows: Mapping[str, Sequence[Tensor]], path: Path) -> None:
    """Pictures are (1, channels, height, width). Small ones are enlarged without smoothing."""
    side = max(CELL, *(max(picture.shape[-2:]) for row in rows.values() for picture in row))
    sheet = Image.new("RGB", (LABEL + (side + GAP) * max(map(len, rows.values())), (side + GAP) * len(rows)), "white")
    for down, (label, pictures) in enumerate(rows.items()):
        top = down * (side + GAP)
        ImageDraw.Draw(sheet).text(
            (8, top + side // 2 - 16), label.replace(", ", "\n"), "black", ImageFont.load_default(16)
        )
        for across, picture in enumerate(pictures):
            sheet.paste(
                ImageOps.contain(to_pil_image(picture[0]), (side, side), Image.Resampling.NEAREST),
                (LABEL + across * (side + GAP), top),
            )
    sheet.save(path)

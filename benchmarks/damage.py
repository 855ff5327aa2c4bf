"""What happens to real photographs, done with Pillow and scipy. Nothing here uses the pack's own operators."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor

Array = NDArray[Any]
FINE = 16  # kernels are drawn this many times too large


def _drawn(reach: float) -> tuple[Image.Image, ImageDraw.ImageDraw, float]:
    canvas = Image.new("L", (FINE * (2 * math.ceil(reach) + 3),) * 2)
    return canvas, ImageDraw.Draw(canvas), (canvas.width - 1) / 2


def disc(radius: float) -> Array:
    canvas, pen, middle = _drawn(radius)
    pen.circle((middle, middle), FINE * radius, fill=255)
    return np.asarray(canvas.reduce(FINE), float)


def streak(length: float, degrees: float) -> Array:
    """Anticlockwise from the horizontal."""
    canvas, pen, middle = _drawn(length / 2)
    across, up = (FINE * length / 2 * part(math.radians(degrees)) for part in (math.cos, math.sin))
    pen.line([(middle - across, middle + up), (middle + across, middle - up)], fill=255, width=FINE // 2)
    return np.asarray(canvas.reduce(FINE), float)


def curve() -> Array:
    canvas, pen, _ = _drawn(6)
    pen.line([(24, 168), (88, 96), (168, 88), (216, 144)], fill=255, width=FINE, joint="curve")
    path = np.asarray(canvas.reduce(FINE), float)
    return ndimage.shift(path, np.round(7 - np.array(ndimage.center_of_mass(path))), order=0)


def _file(values: Array) -> Image.Image:
    return Image.fromarray((255 * values.clip(0, 1)).round().astype(np.uint8))


def _jpeg(file: Image.Image, quality: int) -> Image.Image:
    saved = io.BytesIO()
    file.save(saved, "JPEG", quality=quality)
    return Image.open(saved)


@dataclass(frozen=True)
class Damage:
    """In the order of the fields."""

    gaussian: float = 0.0
    defocus: float = 0.0
    shake: float = 0.0
    """Its length. The seed picks its direction."""
    drawn: Array | None = None
    """Any other kernel."""
    shrink: float = 1
    noise: float = 0.0
    """White, and apart for each colour."""
    grain: float = 0.0
    """In brightness alone."""
    grain_size: float = 0.8
    jpeg: int = 0
    turned: bool = False
    """The JPEG was saved on its side, and then cropped."""
    enlarged: bool = False
    """Back to its first size."""

    @property
    def scale(self) -> int:
        return 1 if self.enlarged else int(self.shrink)

    def kernel(self, seed: int) -> Array | None:
        if self.defocus:
            return disc(self.defocus)
        return streak(self.shake, np.random.default_rng(seed).uniform(0, 180)) if self.shake else self.drawn

    def blurred(self, values: Array, seed: int) -> Array:
        values = ndimage.gaussian_filter(values, (self.gaussian, self.gaussian, 0))
        kernel = self.kernel(seed)
        return values if kernel is None else ndimage.convolve(values, kernel[..., None] / kernel.sum())

    def __call__(self, truth: Tensor, seed: int) -> Tensor:
        """From a picture (1, 3, height, width) to another."""
        dice, size = np.random.default_rng(seed), truth.shape[:1:-1]
        file = _file(self.blurred(truth[0].movedim(0, -1).double().numpy(), seed))
        file = file.resize((round(size[0] / self.shrink), round(size[1] / self.shrink)), Image.Resampling.BICUBIC)
        values = np.asarray(file) / 255
        grain = ndimage.gaussian_filter(dice.normal(size=values.shape[:2]), self.grain_size)[..., None]
        file = _file(values + self.noise * dice.normal(size=values.shape) + self.grain * grain / grain.std())
        if self.turned:
            wider = Image.fromarray(np.pad(np.asarray(file), ((3, 2), (5, 6), (0, 0)), "reflect"))
            wider = _jpeg(wider.transpose(Image.Transpose.ROTATE_90), self.jpeg).transpose(Image.Transpose.ROTATE_270)
            file = wider.crop((5, 3, 5 + file.width, 3 + file.height))
        elif self.jpeg:
            file = _jpeg(file, self.jpeg)
        if self.enlarged:
            file = file.resize((size[0], size[1]), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(file)).movedim(-1, 0)[None] / 255

    def told(self, seed: int) -> dict[str, Any]:
        """The inputs of DegradationLoss that state the truth, as far as they can."""
        # Bicubic resampling spreads a point about as far as a Gaussian of 0.4 of the coarse pixel.
        sigma = math.hypot(self.gaussian, 0.4 * self.shrink * self.enlarged)
        inputs: dict[str, Any] = {
            "blur_sigma": sigma,
            "noise": -1.0 if self.jpeg else math.hypot(self.noise, self.grain),
        }
        if self.jpeg and not (sigma or self.defocus or self.shake or self.scale > 1):
            inputs["blur_sigma"] = -1.0  # there is nothing to state, and this has the noise measured
        if (kernel := self.kernel(seed)) is not None:
            inputs["kernel"] = torch.from_numpy(kernel / kernel.max()).float()[None, :, :, None].expand(-1, -1, -1, 3)
        return inputs


KINDS = {
    "gaussian": Damage(gaussian=2, noise=0.004),
    "defocus": Damage(defocus=3.5, noise=0.004),
    "shake": Damage(shake=9, noise=0.004),
    "grain": Damage(grain=0.04, noise=0.02),
    "jpeg": Damage(jpeg=40, turned=True),
    "jpeg-resized": Damage(shrink=1.6, jpeg=40, enlarged=True),
    "soft-grain": Damage(gaussian=1.5, grain=0.02),
    "defocus-jpeg": Damage(defocus=2.5, noise=0.01, jpeg=70, turned=True),
    "soft-small": Damage(gaussian=2, shrink=2, noise=0.01),
    "small-jpeg": Damage(shrink=2, jpeg=40),
}

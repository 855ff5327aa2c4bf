"""What can happen to a picture: blur, then an integer downscale, and the loss of colour."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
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


def gaussian_kernel(sigma: float) -> Tensor:
    radius = math.ceil(4 * sigma)
    line = torch.softmax(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2, 0)
    return line[:, None] * line


def blur_kernel(sigma: float, path: Tensor | None) -> Tensor | None:
    """A Gaussian blur and a drawn one, as one kernel."""
    if sigma == 0:
        return path
    return gaussian_kernel(sigma) if path is None else convolve(gaussian_kernel(sigma), path)


def convolve(first: Tensor, second: Tensor) -> Tensor:
    """The full convolution over the last two axes."""
    size = [a + b - 1 for a, b in zip(first.shape[-2:], second.shape[-2:], strict=True)]
    fast = [fft_size(side) for side in size]
    return torch.fft.irfft2(torch.fft.rfft2(first, fast) * torch.fft.rfft2(second, fast), fast)[
        ..., : size[0], : size[1]
    ]


def fft_size(least: int) -> int:
    """The next size with small prime factors only."""
    return min(odd << max(0, math.ceil(math.log2(least / odd))) for odd in (1, 3, 5, 9, 15))


@dataclass(frozen=True)
class Degradation:
    """The linear operator A. `kernel` is what a point of light at its centre turns into, and sums to 1."""

    scale: int = 1
    kernel: Tensor | None = None
    greyscale: bool = False

    @property
    def is_identity(self) -> bool:
        return self.scale == 1 and self.kernel is None and not self.greyscale

    @property
    def reach(self) -> tuple[int, int]:
        """The kernel's height and width, in pixels of the degraded picture."""
        tall, wide = (0, 0) if self.kernel is None else self.kernel.shape
        return math.ceil(tall / self.scale), math.ceil(wide / self.scale)

    @property
    def resolution(self) -> float:
        """About the size, in pixels, of the finest detail that survives."""
        if self.kernel is None:
            return self.scale
        variance = 0.0
        for line in (self.kernel.sum(0), self.kernel.sum(1)):
            place = torch.arange(len(line))
            variance += float(line @ (place - line @ place.float()) ** 2) / 2
        return math.sqrt(self.scale**2 + 4 * max(0, variance))

    def to(self, device: torch.device) -> "Degradation":
        return self if self.kernel is None else replace(self, kernel=self.kernel.to(device))

    def __call__(self, picture: Tensor) -> Tensor:
        if self.greyscale:
            picture = luma(picture)
        if self.kernel is not None:
            (height, width), (tall, wide) = picture.shape[-2:], self.kernel.shape
            padded = F.pad(picture, ((wide - 1) // 2, wide // 2, (tall - 1) // 2, tall // 2), mode="replicate")
            picture = convolve(padded, self.kernel)[..., tall - 1 : tall - 1 + height, wide - 1 : wide - 1 + width]
        return F.avg_pool2d(picture, self.scale)

    def transfer(self, size: tuple[int, int], device: torch.device) -> Tensor:
        """The spectrum of the blur and the averaging, on a torus of `size` full-resolution pixels."""
        box = torch.full((self.scale, self.scale), self.scale**-2, device=device)
        kernel = torch.ones(1, 1, device=device) if self.kernel is None else self.kernel
        shifts = [1 - self.scale - side // 2 for side in kernel.shape]
        spread = convolve(kernel, box)
        return torch.fft.fft2(
            F.pad(spread, (0, size[1] - spread.shape[1], 0, size[0] - spread.shape[0])).roll(shifts, (0, 1))
        )

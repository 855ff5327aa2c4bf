"""What can happen to a picture: blur, then an integer downscale, and the loss of colour."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import luma
from ..resample import gaussian_kernel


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
class Operator:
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

    def to(self, device: torch.device) -> Operator:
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

"""Power spectra of patches. Frequencies are in cycles per pixel, and white noise has its variance at each."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

SLOPE, CORNER = 1.15, 0.015


def frequencies(size: Sequence[int], device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Down and across, for `rfft2`."""
    return torch.fft.fftfreq(size[0], device=device)[:, None], torch.fft.rfftfreq(size[1], device=device)


def natural(down: Tensor, across: Tensor) -> Tensor:
    """The power of a sharp photograph, up to its contrast."""
    return (down**2 + across**2 + CORNER**2) ** -SLOPE


def random_field(power: Tensor, size: Sequence[int]) -> Tensor:
    """Always the same draw of a Gaussian field with that spectrum."""
    white = torch.randn(*power.shape[:-2], *size, generator=torch.Generator().manual_seed(0)).to(power.device)
    return torch.fft.irfft2(torch.fft.rfft2(white) * power.sqrt(), size)


def transfer(kernel: Tensor, side: int, fineness: int) -> Tensor:
    """What a blur does to each frequency of a square grid whose pixels are `fineness` of the kernel's."""
    down, across = (
        torch.exp(-2j * math.pi * each.view(-1, 1) * (torch.arange(length) - length // 2) / fineness)
        for each, length in zip(frequencies((side, side)), kernel.shape, strict=True)
    )
    return down @ kernel.to(down) @ across.T


def patches(picture: Tensor, side: int, most: int) -> Tensor:
    """(channels, about `most` or fewer, side, side), from all over one picture."""
    stride = max(side // 4, math.isqrt(picture[0, 0].numel() // most)) | 1  # odd, so as not to follow a JPEG's grid
    top, left = ((length - side) % stride // 2 for length in picture.shape[-2:])
    return picture[0, :, top:, left:].unfold(1, side, stride).unfold(2, side, stride).flatten(1, 2)


def known_shares(known: Tensor, side: int, most: int) -> tuple[Tensor, Tensor]:
    """How much of each of `patches` is known, and which are about as whole as any: a speckled mask spares none."""
    shares = ((patches(known, side, most)[0] > 0.9) * window(side) ** 2).sum((1, 2))
    return shares, shares >= 0.85 * shares.quantile(0.98)


def known_patches(picture: Tensor, known: Tensor, side: int, most: int) -> Tensor:
    """As a batch of pictures."""
    return patches(picture, side, most).transpose(0, 1)[known_shares(known, side, most)[1]]


def window(side: int) -> Tensor:
    """Hann's, with squares that sum to 1."""
    line = F.normalize(torch.sin(math.pi * (torch.arange(side) + 0.5) / side) ** 2, dim=0)
    return line[:, None] * line


def periodogram(squares: Tensor) -> Tensor:
    """Of each square, less its best-fitting plane, which would leak into every frequency."""
    side = squares.shape[-1]
    taper, ramp = window(side), torch.linspace(-1, 1, side).expand(side, side)
    for shape in (torch.ones(side, side), ramp, ramp.T):
        squares = squares - shape * (squares * (shape * taper)).sum((-2, -1), True) / (shape**2 * taper).sum()
    spectrum = torch.fft.rfft2(squares * taper)
    return spectrum.real**2 + spectrum.imag**2


def as_measured(power: Tensor) -> Tensor:
    """What `periodogram` makes of a spectrum, given on a grid twice as fine: the window smears it."""
    side = power.shape[-2] // 2
    overlap = torch.fft.irfft2(torch.fft.rfft2(window(side), (2 * side, 2 * side)).abs() ** 2)
    return torch.fft.rfft2(torch.fft.irfft2(power.double()) * overlap).real[..., ::2, ::2].float().clamp(min=0)

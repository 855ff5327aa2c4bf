"""The regularised inverse of a degradation, with a weight per frequency and colour plane."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import from_opponent, to_opponent
from ..resample import resize
from .noise import Noise
from .operators import Operator, fft_size
from .spectra import as_measured, frequencies, known_patches, natural, periodogram, transfer

MARGIN_STEPS = 14, 4, 4  # colour is fainter than brightness, and is sharpened less
BOLDNESS = 0.6  # the share of a picture's power which a model's estimate is taken to miss
ALLOWED = 12.0  # how far a sharp photograph's power may be above `natural` at some frequency


def _spectra(operator: Operator, size: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """On a torus of `size` observed pixels: what A makes of a natural picture's power C, and C Aᵀ."""
    scale, (rows, columns) = operator.scale, size
    down, across = (torch.fft.fftfreq(side * scale, device=device) for side in size)
    power, passed = natural(down[:, None], across), operator.transfer((len(down), len(across)), device)
    seen = ((passed.real**2 + passed.imag**2) * power).reshape(scale, rows, scale, columns).mean((0, 2))
    half = len(across) // 2 + 1
    return seen[:, : columns // 2 + 1], power[:, :half] * passed[:, :half].conj()


class Powers(NamedTuple):
    """Of the picture and of the noise, for each plane of `to_opponent`."""

    contrast: Tensor
    """(planes, 1, 1): the factor of `natural`."""
    noise: Tensor
    """(planes, side, side / 2 + 1), at the frequencies of `rfft2`."""
    excess: Tensor | None = None
    """Likewise, what the picture has beyond what A can leave of a photograph: stripes, a blur that is not A's, or
    what may be noise. The inverse neither magnifies nor removes it."""

    @classmethod
    def of(cls, operator: Operator, observed: Tensor, known: Tensor, noise: Noise, doubt: float) -> Powers:
        """From one observed picture."""
        side = fft_size(round(max(64, 12 * operator.resolution / operator.scale))) // 2 * 2
        radius = torch.hypot(*frequencies((side, side)))
        variance = noise.added(radius) + noise.dropped(radius)
        small = max(4, min(side, *observed.shape[-2:]) // 2 * 2)
        padding = (0, max(0, small - observed.shape[3]), 0, max(0, small - observed.shape[2]))
        observed, known = (F.pad(each, padding, "replicate") for each in (observed, known))
        measured = periodogram(to_opponent(known_patches(observed, known, small, max(4, 2**19 // small**2)))).mean(0)
        times = 1 + max(operator.reach) // (2 * small)  # a torus must hold the kernel
        shape = as_measured(_spectra(operator, (2 * small * times,) * 2, observed.device)[0][::times, ::times])
        radius = torch.hypot(*frequencies((small, small)))
        floor = noise.added(radius)
        contrast = _contrast(measured, shape, floor, (radius > 1.2 / small) / (radius + 1e-9))
        if operator.kernel is None:
            return cls(contrast, variance)
        excess = _smoothed(measured - ALLOWED * (contrast * shape + floor)).clamp(min=0) * (radius > 2.2 / small)
        excess = excess + noise.suspected(radius)
        unsure = doubt * contrast * _spectra(Operator(operator.scale), (side, side), observed.device)[0]
        faded = 1 - transfer(operator.kernel, side, operator.scale).abs()
        return cls(contrast, variance + unsure * faded**2, excess if excess.any() else None)

    def to(self, device: torch.device) -> Powers:
        return Powers(
            self.contrast.to(device), self.noise.to(device), None if self.excess is None else self.excess.to(device)
        )


def _smoothed(power: Tensor) -> Tensor:
    return F.avg_pool2d(power.roll(len(power[0]) // 2, 1), 3, 1, 1, count_include_pad=False).roll(len(power[0]) // 2, 1)


def resampled(power: Tensor, size: Sequence[int]) -> Tensor:
    """A spectrum on a square grid of even side, at the frequencies of another."""
    side, (down, across) = power.shape[-2], frequencies(size, power.device)
    places = side * down % side, side * across.view(-1, 1)
    distances = [
        place - torch.arange(count, device=power.device) for place, count in zip(places, power.shape[-2:], strict=True)
    ]
    rows, columns = ((1 - ((each + side / 2) % side - side / 2).abs()).clamp(min=0) for each in distances)
    return rows @ (power @ columns.T)


def _contrast(measured: Tensor, shape: Tensor, noise: Tensor, weight: Tensor) -> Tensor:
    """The likeliest a, per plane, for a power spectrum of a * shape + noise."""
    contrast = (_dot(weight, measured) / _dot(weight, shape)).clamp(min=1e-12)
    for _ in range(8):
        # The floor keeps the fit to strong frequencies, which survive a slightly wrong kernel.
        trust = weight * contrast**2 * shape / (contrast * shape + noise.clamp(min=1e-4)) ** 2
        contrast = (_dot(trust, measured - noise) / (_dot(trust, shape) + 1e-30)).nan_to_num().clamp(min=1e-12)
    return contrast


class Wiener:
    """W = C Aᵀ (A C Aᵀ + N)⁻¹, where C is the picture's power, and N the noise's.

    It works on a torus larger than the picture, so what lay outside the frame is solved for and not assumed.
    """

    def __init__(self, operator: Operator, size: Sequence[int], powers: Powers) -> None:
        self.scale, device = operator.scale, powers.noise.device
        self.is_blurred = operator.kernel is not None
        self.height, self.width = size
        rows, columns = (fft_size(side + 8 + far) for side, far in zip(size, operator.reach, strict=True))
        top, left = (rows - self.height) // 2, (columns - self.width) // 2
        self.padding = (left, columns - self.width - left, top, rows - self.height - top)
        self.margin = F.pad(torch.zeros(*size, device=device), self.padding, value=1)
        seen, self.back = _spectra(operator, (rows, columns), device)
        unit = BOLDNESS * powers.contrast
        noise = resampled(powers.noise, (rows, columns)) / unit
        self.excess = None if powers.excess is None else resampled(powers.excess, (rows, columns)) / unit
        self.precision = 1 / (seen + noise + (0 if self.excess is None else self.excess))

    def __call__(self, observed: Tensor) -> Tensor:
        """A full-size picture, grey if the observation is."""
        planes, scale = to_opponent(observed), self.scale
        mean = planes.mean((2, 3), keepdim=True)
        spectrum = torch.fft.rfft2(self._extend(planes - mean)) * self.precision
        size = [scale * side for side in self.margin.shape]
        if self.excess is not None:
            mean = mean + self._cropped(
                resize(torch.fft.irfft2(spectrum * self.excess, self.margin.shape), size, "bicubic")
            )
        if scale > 1:
            spaced = planes.new_zeros(*planes.shape[:2], *size)
            spaced[..., ::scale, ::scale] = torch.fft.irfft2(spectrum, self.margin.shape)
            spectrum = torch.fft.rfft2(spaced)
        return from_opponent(self._cropped(torch.fft.irfft2(spectrum * self.back, size)) + mean)

    def _cropped(self, torus: Tensor) -> Tensor:
        left, _, top, _ = (self.scale * side for side in self.padding)
        return torus[..., top : top + self.scale * self.height, left : left + self.scale * self.width]

    def _extend(self, planes: Tensor) -> Tensor:
        """Fills the margin with its likeliest values. A kink there would ring."""
        extended = F.pad(planes, self.padding, mode="replicate")
        if not self.is_blurred:
            return extended
        parts = zip(extended.split(1, 1), self.precision, MARGIN_STEPS, strict=False)
        return torch.cat([self._settled(plane, weight / weight.max(), steps) for plane, weight, steps in parts], 1)

    def _settled(self, plane: Tensor, precision: Tensor, steps: int) -> Tensor:
        """By conjugate gradients."""

        def curvature(v: Tensor) -> Tensor:
            return self.margin * torch.fft.irfft2(torch.fft.rfft2(v) * precision, v.shape[-2:])

        direction = residual = -curvature(plane)
        size = _dot(residual, residual)
        for _ in range(steps):
            bent = curvature(direction)
            length = size / (_dot(direction, bent) + 1e-20)
            plane, residual = plane.addcmul(length, direction), residual.addcmul(-length, bent)
            size, before = _dot(residual, residual), size
            direction = residual.addcmul(size / (before + 1e-20), direction)
        return plane


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((-2, -1), keepdim=True)

"""The regularised inverse of a degradation, with a weight per frequency and colour plane."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .operators import Degradation, fft_size, from_opponent, to_opponent

SLOPE, CORNER = 1.3, 0.02  # photographs have a power of (f² + CORNER²)^-SLOPE, with f in cycles per pixel
UNEXPLAINED = 0.6  # the share of that power which a model's estimate is taken to miss
MARGIN_STEPS = 16


class Wiener:
    """W = C Aᵀ (A C Aᵀ + noise²)⁻¹, where C is a power law fitted to the observation.

    It works on a torus larger than the picture, so what lay outside the frame is solved for and not assumed.
    """

    def __init__(self, operator: Degradation, observed: Tensor, noise: Tensor) -> None:
        self.scale, device = operator.scale, observed.device
        self.steps = 0 if operator.kernel is None else MARGIN_STEPS
        self.height, self.width = observed.shape[-2:]
        reach = (0, 0) if operator.kernel is None else operator.kernel.shape
        rows, columns = (
            fft_size(side + 8 + far // self.scale) for side, far in zip(observed.shape[-2:], reach, strict=True)
        )
        top, left = (rows - self.height) // 2, (columns - self.width) // 2
        self.padding = (left, columns - self.width - left, top, rows - self.height - top)
        self.margin = F.pad(observed.new_zeros(self.height, self.width), self.padding, value=1)

        down, across = (torch.fft.fftfreq(side * self.scale, device=device) for side in (rows, columns))
        power = (down[:, None] ** 2 + across**2 + CORNER**2) ** -SLOPE
        transfer = operator.transfer((len(down), len(across)), device)
        seen = (transfer.abs() ** 2 * power).reshape(self.scale, rows, self.scale, columns).mean((0, 2))
        variance = noise**2
        self.amplitude = UNEXPLAINED * _fit_amplitude(to_opponent(observed), seen, variance)
        self.precision = 1 / (self.amplitude * seen + variance)
        self.back = power * transfer.conj()

    def __call__(self, observed: Tensor) -> Tensor:
        """A full-size picture, grey if the observation is."""
        planes = to_opponent(observed)
        mean = planes.mean((2, 3), keepdim=True)
        weights = torch.fft.fft2(self._extend(planes - mean)) * self.precision * self.amplitude
        torus = torch.fft.ifft2(weights.repeat(1, 1, self.scale, self.scale) * self.back).real
        left, _, top, _ = (self.scale * side for side in self.padding)
        return from_opponent(
            torus[..., top : top + self.scale * self.height, left : left + self.scale * self.width] + mean
        )

    def _extend(self, planes: Tensor) -> Tensor:
        """Fills the margin with its likeliest values, by conjugate gradients. A kink there would ring."""
        extended = F.pad(planes, self.padding, mode="replicate")
        if not self.steps:
            return extended
        half = self.precision[..., : extended.shape[-1] // 2 + 1]

        def curvature(v: Tensor) -> Tensor:
            return self.margin * torch.fft.irfft2(torch.fft.rfft2(v) * half, v.shape[-2:])

        direction = residual = -curvature(extended)
        size = _dot(residual, residual)
        for _ in range(self.steps):
            bent = curvature(direction)
            length = size / (_dot(direction, bent) + 1e-20)
            extended, residual = extended + length * direction, residual - length * bent
            size, before = _dot(residual, residual), size
            direction = residual + size / (before + 1e-20) * direction
        return extended


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3), keepdim=True)


def _fit_amplitude(planes: Tensor, shape: Tensor, variance: Tensor) -> Tensor:
    """The likeliest a, per plane, for a power spectrum of a * shape + variance."""
    down, across = (torch.hann_window(side + 1, device=planes.device)[1:] for side in planes.shape[-2:])
    window = (down[:, None] * across).sqrt()
    centred = planes - planes.mean((2, 3), keepdim=True)
    measured = torch.fft.fft2(centred * window, shape.shape).abs() ** 2 / window.square().sum()
    amplitude = (measured.mean((2, 3), keepdim=True) / shape.mean()).clamp(min=1e-9)
    for _ in range(6):
        # The floor keeps the fit to strong frequencies, which survive a slightly wrong kernel.
        weight = amplitude**2 * shape / (amplitude * shape + variance.clamp(min=1e-4)) ** 2
        amplitude = (_dot(weight, measured - variance) / _dot(weight, shape)).clamp(min=1e-9)
    return amplitude

"""The kinds of blur that can be measured, as transfer functions, as kernels and in words."""

import cmath
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .spectra import frequencies, natural

ALIASES = torch.tensor([-1, 0, 1])


class Blur(NamedTuple):
    """Each is in pixels, and 0 if absent. Softness may go with any one of the others."""

    softness: float = 0.0
    """A Gaussian's sigma."""
    radius: float = 0.0
    """Of a defocus disc."""
    coarseness: float = 0.0
    """The factor by which the picture was enlarged."""
    across: float = 0.0
    down: float = 0.0
    """The two sides of a straight shake."""
    smear_across: float = 0.0
    smear_down: float = 0.0
    """Those of a shake that fades in and out, as a Gaussian of the same spread."""

    @property
    def spread(self) -> float:
        """The standard deviation along the direction in which it is widest."""
        shake = sum(side**2 for side in self[3:])
        return math.sqrt(self.softness**2 + self.radius**2 / 4 + self.coarseness**2 / 4 + shake / 12)

    @property
    def reverses(self) -> bool:
        """Whether it turns some frequencies upside down. A wrong blur of that kind does most harm."""
        return bool(self.radius or self.across or self.down)

    def times(self, factor: float) -> Blur:
        return Blur(*(factor * part for part in self))

    def transfer(self, down: Tensor, across: Tensor) -> Tensor:
        smear = (self.smear_down * down + self.smear_across * across) ** 2 / 12
        soft = torch.exp(-2 * math.pi**2 * (self.softness**2 * (down**2 + across**2) + smear))
        if self.coarseness:  # once to shrink, and once to enlarge
            return soft * _bicubic(self.coarseness * down, self.coarseness * across) ** 2
        if not self.reverses:
            return soft
        # A disc or a line has hard edges. Each pixel takes what falls on its square, which folds their spectrum.
        down, across = down + ALIASES.view(-1, 1, 1, 1), across + ALIASES.view(-1, 1, 1)
        if self.radius:
            ring = (2 * math.pi * self.radius * torch.hypot(down, across)).clamp(min=1e-4)
            shape = 2 * torch.special.bessel_j1(ring) / ring
        else:
            shape = torch.sinc(self.down * down + self.across * across)
        return soft * (shape * torch.sinc(down) * torch.sinc(across)).sum((0, 1))

    def gain(self, down: Tensor, across: Tensor) -> Tensor:
        """The share of a photograph's power that is left at each frequency."""
        gain = self.transfer(down, across) ** 2
        if not self.coarseness:
            return gain
        # Above the small picture's highest frequency, enlarging leaves mirror images of those below it.
        fine = [self.coarseness * each for each in (down, across)]
        source = [each - each.round() for each in fine]
        soft = self._replace(coarseness=0).transfer(down, across)
        return (soft * _bicubic(*fine) * _bicubic(*source)) ** 2 * natural(*source) / natural(*fine)

    def kernel(self) -> Tensor:
        shake = math.hypot(self.across, self.down) / 2 + math.hypot(self.smear_across, self.smear_down)
        reach = math.ceil(3.5 * self.softness + self.radius + 3 * self.coarseness + shake) + 1
        size = (2 * reach + 1,) * 2
        return torch.fft.fftshift(torch.fft.irfft2(self.transfer(*frequencies(size)), size))

    def __str__(self) -> str:
        if shake := complex(self.across + self.smear_across, -self.down - self.smear_down):
            degrees = round(math.degrees(cmath.phase(shake))) % 180
            return f"a shake about {abs(shake):.0f} pixels long, at {degrees} degrees from the horizontal"
        if self.radius:
            return f"missed focus, which spreads each point over a disc {2 * self.radius:.0f} pixels wide"
        if self.coarseness:
            return f"the softness of a picture enlarged {self.coarseness:.1f} times"
        return f"soft focus, like a blur_sigma of {self.softness:.1f}"


def _bicubic(down: Tensor, across: Tensor) -> Tensor:
    """Like Lanczos's, this filter is level at first, and falls to a half at the small picture's highest frequency."""
    return torch.exp(-0.7 * ((2 * down).abs() ** 3.5 + (2 * across).abs() ** 3.5))

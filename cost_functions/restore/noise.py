"""A picture's noise, as a spectrum."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..colour import from_opponent
from .jpeg import Jpeg
from .spectra import frequencies, random_field

RADII = torch.linspace(0, 0.75, 25)  # the frequencies at which a spectrum is kept
LEAST = 0.002  # a little over the error of 8-bit files: no picture is trusted more
FAINT = 0.01  # noise under this is not worth removing from a sharp picture
SPARED = 2.5  # the flattest patches have had less than their share of noise, the more so in a JPEG
SHARES = torch.tensor([0.447, 0.277, 0.276])  # of each opponent plane's variance, in that of red, green and blue


@dataclass(frozen=True)
class Noise:
    """Each spectrum is shaped (planes of `to_opponent`, RADII)."""

    grain: Tensor
    compression: Tensor
    """The error of a JPEG file."""
    jpeg: Jpeg | None = None
    spurious: float = 1.0
    """The share of that error which was added, and is not detail that was dropped."""
    ceiling: Tensor | None = None
    """What the very flattest patches hold. Up to this, grain cannot be told from texture."""

    @classmethod
    def white(cls, level: float, planes: int) -> Noise:
        return cls(torch.full((planes, len(RADII)), level**2), torch.zeros(planes, len(RADII)))

    @property
    def level(self) -> float:
        """The standard deviation in each of red, green and blue."""
        line = torch.fft.fftfreq(32)
        power = interpolated(self.grain.maximum(self.compression), RADII, torch.hypot(line[:, None], line))
        return float(power.mean((1, 2)) @ (SHARES if len(power) == 3 else torch.ones(1))) ** 0.5

    @property
    def is_coarse(self) -> bool:
        return bool(self.grain[0, 3] > 4 * self.grain[0, 16])

    def added(self, radius: Tensor) -> Tensor:
        """The power of what is in the picture and should not be."""
        return interpolated(self.grain.maximum(self.spurious * self.compression), RADII, radius)

    def suspected(self, radius: Tensor) -> Tensor:
        """The power of what may be noise too. In a picture that shows hardly any, it is texture."""
        if self.ceiling is None or not (self.jpeg or self.level > FAINT):
            return torch.zeros(())
        return SPARED * (interpolated(self.ceiling, RADII, radius) - 1.5 * self.added(radius)).clamp(min=0)

    def dropped(self, radius: Tensor) -> Tensor:
        """The power of the detail that a JPEG may have left out, which grows with its steps."""
        in_file = RADII * (self.jpeg.zoom if self.jpeg else 1)
        return interpolated((0.5 + (4 * in_file) ** 2) * self.compression, RADII, radius)

    def scaled(self, level: float) -> Noise:
        factor = (level / self.level) ** 2
        return replace(self, grain=(factor * self.grain).clamp(min=LEAST**2), compression=factor * self.compression)

    def draw(self, side: int) -> Tensor:
        """A picture of what is added."""
        return from_opponent(random_field(self.added(torch.hypot(*frequencies((side, side)))), (side, side))[None])


def interpolated(power: Tensor, radii: Tensor, wanted: Tensor) -> Tensor:
    """Straight between the logarithms, and level beyond the ends."""
    above = torch.bucketize(wanted, radii).clamp(1, len(radii) - 1)
    part = ((wanted - radii[above - 1]) / (radii[above] - radii[above - 1])).clamp(0, 1)
    logarithm = power.clamp(min=1e-12).log()
    return logarithm[:, above - 1].lerp(logarithm[:, above], part).exp()

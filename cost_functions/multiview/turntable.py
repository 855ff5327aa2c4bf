"""Where the cameras stand. The object lies in the cube from -1 to 1, with y up, and the first camera is on z."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

REACH = math.tan(math.radians(34 / 2))  # SV3D's field of view. Stable Zero123's is 20 degrees, and Zero123's 49


@dataclass(frozen=True)
class Turntable:
    elevation: float
    arc: float
    """Degrees from the first view to the last, with the camera moving to its right. At 360, the first comes next."""

    def gaps(self, count: int) -> int:
        return count if abs(self.arc) >= 360 else max(1, count - 1)

    def azimuths(self, count: int) -> Tensor:
        return torch.arange(count) * self.arc / self.gaps(count)

    def between(self, count: int) -> Tensor:
        """Halfway from each view to the next."""
        return (self.azimuths(count) + self.arc / self.gaps(count) / 2)[: self.gaps(count)]

    def nearest(self, count: int, among: int) -> list[int]:
        """For each of `count` views, the nearest of `among` others on the same arc."""
        return [math.floor(view * self.gaps(among) / self.gaps(count) + 0.5) % among for view in range(count)]

    def rays(self, azimuths: Tensor, size: torch.Size) -> Tensor:
        """For each view, row and column, the near end and the far end of a ray through the cube."""
        down, across = ((2 * torch.arange(side) + 1 - side) / max(size) for side in size)
        y, x, z = torch.meshgrid(-down, across, torch.tensor([1.0, -1.0]), indexing="ij")
        x, y = x * (1 - REACH * z), y * (1 - REACH * z)
        tilt, turn = math.radians(self.elevation), azimuths.deg2rad()[:, None, None, None]
        y, z = y * math.cos(tilt) + z * math.sin(tilt), z * math.cos(tilt) - y * math.sin(tilt)
        x, z = x * turn.cos() + z * turn.sin(), z * turn.cos() - x * turn.sin()
        return torch.stack([x, y.expand_as(x), z], -1)

"""Differentiable crops. A network that sees a slightly different crop each time cannot be fooled by fine patterns."""

import cmath
import math
import random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..resample import shrink_to

CORNERS = torch.tensor([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])


class View(NamedTuple):
    """Points are x + iy in pixels, with the picture's corner at 0."""

    centre: complex
    across: complex
    """From the centre to the middle of the view's right side."""
    down: complex

    @classmethod
    def of(cls, left: float, top: float, right: float, bottom: float) -> View:
        return cls(complex(left + right, top + bottom) / 2, complex(right - left) / 2, 1j * (bottom - top) / 2)

    @classmethod
    def within(cls, corners: Tensor) -> View:
        """The inverse of `at(CORNERS)`."""
        corner, right, _, below = corners.tolist()
        return cls((right + below) / 2, (right - corner) / 2, (below - corner) / 2)

    @classmethod
    def round(cls, picture: Tensor, mask: Tensor | None = None) -> View:
        """The mask's bounding box, or the whole picture."""
        if mask is None or not mask.any():
            return cls.of(0, 0, picture.shape[-1], picture.shape[-2])
        columns, rows = ((mask[0, 0] > mask.max() / 2).any(axis).nonzero() for axis in (0, 1))
        return cls.of(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)

    @property
    def pixels(self) -> float:
        return 2 * max(abs(self.across), abs(self.down))

    def shaken(self, dice: random.Random | None, amount: float, mirror: bool = True) -> View:
        if dice is None:
            return self
        shift, turn = (amount * complex(dice.gauss(0, 0.7), dice.gauss(0, 0.7)) for _ in range(2))
        sign, turn = dice.choice([1, -1]) if mirror else 1, cmath.exp(turn)
        return View(
            self.centre + shift.real * self.across + shift.imag * self.down, sign * turn * self.across, turn * self.down
        )

    def mirrored(self) -> View:
        return self._replace(across=-self.across)

    def turned(self, degrees: float) -> View:
        turn = cmath.rect(1, math.radians(degrees))
        return View(self.centre, turn * self.across, turn * self.down)

    def widened(self, times: float) -> View:
        return View(self.centre, times * self.across, times * self.down)

    def at(self, points: Tensor) -> Tensor:
        """Points of the view, from -1 - i to 1 + i, in the picture."""
        return self.centre + points.real * self.across + points.imag * self.down

    def crop(self, picture: Tensor, side: int, ground: float | None = None) -> Tensor:
        """Of a picture on the CPU. Beyond its edge is that shade, or else its reflection."""
        reach = 1.1 * (abs(self.across) + abs(self.down)) + 2
        top, left = (
            int(min(max(0, middle - reach), length - 1))
            for middle, length in zip((self.centre.imag, self.centre.real), picture.shape[-2:], strict=True)
        )
        part = picture[
            ..., top : max(top, int(self.centre.imag + reach)) + 1, left : max(left, int(self.centre.real + reach)) + 1
        ]
        (height, width), centre = part.shape[-2:], self.centre - complex(left, top)
        rows = [
            [2 * self.across.real / width, 2 * self.down.real / width, 2 * centre.real / width - 1],
            [2 * self.across.imag / height, 2 * self.down.imag / height, 2 * centre.imag / height - 1],
        ]
        grid = F.affine_grid(torch.tensor([rows]), [1, 1, side, side], align_corners=False)
        small = shrink_to(part, max(height, width) * 1.4 * side / self.pixels)  # or the samples would alias
        if ground is None:
            return F.grid_sample(small, grid, padding_mode="reflection", align_corners=False)
        return F.grid_sample(small - ground, grid, align_corners=False) + ground

"""How a picture is blurred. Runs once, on the CPU."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .blur import Blur
from .evidence import SIDE, SMALLEST, Evidence, expected
from .noise import Noise
from .operators import Operator
from .spectra import frequencies, transfer

NATURAL = 0.4  # a sharp photograph is about this soft
LEAST_SPREAD = 0.72  # with that; a picture that measures less is sharp
WIDE = 1.8  # a blur that spreads this far in a shrunken picture is measured there
PROOF = 0.08  # how much better than no blur a blur must fit
SHAPED = 0.82  # a blur that reverses frequencies must leave under this share of the misfit of any that does not
GOOD = 0.25  # and under this in all

SOFT = tuple(Blur(0.5 * 1.2**step) for step in range(13))
ENLARGED = tuple(Blur(coarseness=1.2 * 1.12**step) for step in range(14))
SMEARED = tuple(
    Blur(softness, smear_across=length * math.cos(math.pi * turn / 8), smear_down=length * math.sin(math.pi * turn / 8))
    for softness in (0.5, 1.2)
    for length in (3.5, 6, 10)
    for turn in range(8)
)
REVERSING = (
    *(Blur(radius=1.5 * 1.09**step) for step in range(20)),
    *(
        Blur(across=length * math.cos(math.pi * turn / turns), down=length * math.sin(math.pi * turn / turns))
        for length in (3, 4, 5, 6.3, 7.8, 9.5, 11.5, 13.7, 16, 18.5, 21)
        for turns in [round(4 + 1.3 * length)]
        for turn in range(turns)
    ),
)


class Fit(NamedTuple):
    misfit: float
    blur: Blur


class Focus:
    """The blur that fits a picture best, in pixels `step` times as large as the picture's own."""

    def __init__(self, evidence: Evidence, step: int) -> None:
        self.evidence, self.step = evidence, step
        self.proof = PROOF * (1 + 2.5 / evidence.samples)  # a small sample must show more
        self.is_shapeless = evidence.side < SIDE
        """Whether it cannot tell a disc or a line from a bell."""
        self.sharp = float(self._misfits([Blur()]))
        self.smooth = self.best = self._refined(self._nearest(SOFT))
        if step > 1 and self.best.misfit > self.sharp - 0.01:
            return  # any wide blur looks a little like soft focus
        for kind, handicap in ((ENLARGED, 0.01), (SMEARED, 0.03)):
            self.smooth = self.best = self._better(kind, self.best.misfit - handicap) or self.best
        found = self._better(REVERSING, self.smooth.misfit)
        if found and found.blur._replace(softness=0).spread > LEAST_SPREAD:
            if found.misfit < min(SHAPED * self.smooth.misfit - 0.015, GOOD):
                self.best = found
            else:
                self.is_shapeless = True

    @classmethod
    def of(cls, picture: Tensor, known: Tensor, noise: Noise) -> Focus | None:
        """At the size at which the blur shows best. None if the picture is too small."""
        if min(picture.shape[-2:]) < SMALLEST:
            return None
        pyramid = [(picture, known)]
        while min(picture.shape[-2:]) >= 3 * SIDE:
            picture, known = F.avg_pool2d(picture, 2), F.avg_pool2d(known, 2)
            pyramid.append((picture, known))
        finest = cls(Evidence(*pyramid[0], noise, 1), 1)
        for depth in reversed(range(1, len(pyramid))):
            found = cls(Evidence(*pyramid[depth], noise, 2**depth), 2**depth)
            if (
                found.best.blur.spread > WIDE
                and found.best.misfit < finest.best.misfit + 0.06
                and found.to_undo(found.best)
            ):
                return found
        return finest

    def to_undo(self, fit: Fit) -> Blur | None:
        """In pixels of the whole picture. None if it is sharp."""
        misfit, blur = fit
        if self.sharp - misfit < self.proof or blur.spread < LEAST_SPREAD:
            return None
        if not blur.reverses:
            # Too little deblurring does less harm than too much, the more so when the fit is poor or small.
            lesser = [blur.times(1 - 0.03 * step) for step in range(12)]
            fits = self._misfits(lesser[1:]) < misfit + 0.003 * (SIDE / self.evidence.side) ** 2 + 0.2 * max(
                0, misfit - 0.08
            )
            blur = lesser[int(fits.cumprod(0).sum())]
            blur = Blur(*blur[:5], 0.75 * blur.smear_across, 0.75 * blur.smear_down)  # a bell overrates a line
        return blur._replace(softness=max(0, blur.softness**2 - NATURAL**2) ** 0.5).times(self.step)

    def misfit_of(self, kernel: Tensor, scale: int) -> float | None:
        """None unless the picture has that blur, or that and more. The kernel's pixels are `scale` times finer."""
        side, best = self.evidence.side, self.best
        stated = transfer(kernel, 2 * side, scale * self.step)
        rests = [Blur(), Blur(0.35), *SOFT, *(best.blur.times(share) for share in (0.7, 0.9, 1))]
        misfit = float(self.evidence.misfits(expected(stated.abs() ** 2 * _gains(rests, side))).min())
        is_soft = best.blur.spread >= LEAST_SPREAD or misfit < best.misfit - 0.03
        fits = misfit < min(best.misfit + 0.015, self.sharp - self.proof / 2)
        if (stated - stated.abs()).abs().max() >= 0.05:
            # A kernel with more shape than a bell moves or reverses some frequencies. The picture must show that shape.
            fits &= misfit < min(SHAPED * self.smooth.misfit - 0.005, GOOD)
        elif side < SIDE and (least := self.to_undo(best)):  # in a small picture, bells of many sizes fit alike
            fits &= Operator(1, kernel).resolution < 1.3 * Operator(1, least.times(scale).kernel()).resolution
        return misfit if is_soft and fits else None

    def _nearest(self, kind: tuple[Blur, ...]) -> Blur:
        return kind[int(self.evidence.misfits(_candidates(kind, self.evidence.side), rough=True).argmin())]

    def _better(self, kind: tuple[Blur, ...], bar: float) -> Fit | None:
        start = self._nearest(kind)
        if self._misfits([start]) > min(self.best.misfit + 0.1, self.sharp - self.proof / 2):
            return None
        found = self._refined(start._replace(softness=start.softness or 0.3))
        return found if found.misfit < bar else None

    def _refined(self, blur: Blur) -> Fit:
        """Fits a parabola along its softness and along each of its own kind's sizes, several times."""
        own = (group for group in ([1], [2], [3, 4], [5, 6]) if any(blur[place] for place in group))
        steps = torch.eye(len(blur))[[0, *next(own, [])]] * max(map(abs, blur))
        for share in (0.07, 0.04, 0.03, 0.02, 0.01):
            near = torch.tensor(blur) + share * torch.cat([steps, -steps, 0 * steps[:1]])
            up, down, middle = self._misfits([Blur(*each) for each in near.tolist()]).split(len(steps))
            moves = ((down - up) / (2 * (up + down - 2 * middle)).clamp(min=1e-6)).clamp(-1.5, 1.5)
            blur = Blur(*(near[-1] + share * moves @ steps).tolist())
        return Fit(float(middle), blur._replace(softness=abs(blur.softness)))

    def _misfits(self, blurs: Sequence[Blur]) -> Tensor:
        return self.evidence.misfits(expected(_gains(blurs, self.evidence.side)))


def _gains(blurs: Sequence[Blur], side: int) -> Tensor:
    grid = frequencies((2 * side, 2 * side))
    return torch.stack([blur.gain(*grid) for blur in blurs])


@cache
def _candidates(kind: tuple[Blur, ...], side: int) -> Tensor:
    return expected(_gains(kind, side))

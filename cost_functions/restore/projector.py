"""Tells the part of a picture that the input decides from the part that a model may invent."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import chroma, luma
from ..masks import fill
from ..resample import blur, resize
from .colourising import enlivened, in_gamut, uncast
from .noise import SHARES
from .repair import Repair
from .spectra import frequencies, natural, random_field
from .wiener import Wiener

PLENTY = 1.5  # invented detail is kept under this many times the expected, by a soft limit
WORTH = 0.4  # of invented detail, against as much of the input's own
FLAT = 0.005  # where no more than this is plausible, the place is flat


class Projector:
    """W A: it shows a picture as it would look if damaged like the input and then repaired without a model."""

    def __init__(self, repair: Repair, guess: Tensor, known: Tensor, masked: bool) -> None:
        device, self.guess, self.known = known.device, guess.to(known.device), known if masked else None
        diagnosis = repair.diagnosis
        self.operator = diagnosis.operator.to(device)
        self.inverse = Wiener(self.operator, known.shape[-2:], repair.powers.to(device))
        self.contrast = repair.powers.contrast[0, 0, 0].to(device)
        self.is_part = repair.is_part
        self.cell = max(1, round(diagnosis.operator.resolution / 2))
        self.spare = None if repair.spare is None else repair.spare.expand_as(guess).to(device)
        sharp, painted, kept, kept_colour = (
            0 if each is None else each.to(device)
            for each in (repair.sharp, repair.painted, repair.kept, repair.kept_colour)
        )
        self.open, self.painted = (1 - kept) * (1 - sharp), (1 - kept_colour) * painted
        self.open_to_colour = (1 - kept_colour) * (
            1 - painted if self.operator.greyscale else (1 - sharp) * diagnosis.colourful
        )

    def __call__(self, picture: Tensor) -> Tensor:
        return picture - self._free(self._unseen(picture))

    def completed(self, picture: Tensor, early: bool = False) -> Tensor:
        """The guess, with what W A does not show of the picture, as far as the input makes that plausible.

        `early` is for a model that has yet to decide the colours.
        """
        unseen = self._unseen(picture)
        gain = self._enlarged((1 + (self._local_power(unseen) / self._plausible) ** 3) ** (-1 / 6))
        if self.operator.kernel is not None:
            gain = gain * (self._affordable / (luma(gain * unseen).square().mean() + 1e-12)).clamp(max=1).sqrt()
        if self.known is not None:  # a hole is all invention
            gain = 1 + (gain - 1) * resize(self.known, gain.shape[-2:])
        free = gain * self._free(unseen)
        if self.spare is not None:  # as far as the model has not replaced it
            missing = 1 - WORTH * self._local_power(free) / (self._local_power(self.spare) + 1e-12)
            free = free + self._enlarged(missing.clamp(min=0)) * self._free(self.spare)
        if not self.operator.greyscale:
            return (self.guess + free).clamp(0, 1)
        shown, weight = self.guess + luma(free), self.open_to_colour * torch.ones_like(gain)
        if early:  # painted colours are hidden, or the model would carry them beyond their objects
            shown, weight = shown - self.painted * chroma(shown), weight + self.painted
        colours = uncast(enlivened(chroma(unseen), weight) if early else chroma(unseen), weight)
        return (shown + weight * in_gamut(luma(shown), colours)).clamp(0, 1)

    def flat(self) -> Tensor:
        """1 where the input shows that there is no detail to invent."""
        return self._enlarged(1 / (1 + (self._plausible / FLAT**2) ** 2))

    def _unseen(self, picture: Tensor) -> Tensor:
        degraded = self.operator(picture)
        return picture - self.inverse(degraded if self.known is None else fill(degraded, self.known))

    def _free(self, unseen: Tensor) -> Tensor:
        """Exactly 0 where the input is kept."""
        return self.open * luma(unseen) + self.open_to_colour * chroma(unseen)

    def _enlarged(self, cells: Tensor) -> Tensor:
        height, width = self.guess.shape[-2:]
        return resize(cells, [self.cell * side for side in cells.shape[-2:]])[..., :height, :width]

    @cached_property
    def _plausible(self) -> Tensor:
        """The most power that invented detail should have, place by place: in a photograph, detail that was lost is in
        proportion to the finest that was not."""

        def lost(picture: Tensor) -> Tensor:
            return picture - self.inverse(self.operator(picture))

        size = self.guess.shape[-2:]
        typical = random_field(natural(*frequencies(size, self.guess.device)), size)
        first = lost(typical.expand_as(self.guess))
        ratio = luma(first).square().mean() / (luma(lost(typical - first)).square().mean() + 1e-12)
        # At its border a part holds what its neighbours showed, which is no sign of detail.
        local = ratio * self._local_power(lost(self.guess - lost(self.guess) if self.is_part else self.guess))
        expected = SHARES[0].item() * self.contrast * luma(first).square().mean()
        return PLENTY**2 * local * (expected / (local.mean() + 1e-12)).clamp(max=1) + 1e-12

    @cached_property
    def _affordable(self) -> Tensor:
        """Invented detail is error, however true it looks. So that a deblurred picture stays within 2 dB of its input,
        the power of all of it is held to shares of what the guess has gained and of what is lost in both."""
        blurred = self.operator(self.guess).expand(-1, 3, -1, -1)
        gained = luma(F.avg_pool2d(self.guess, self.operator.scale) - blurred).square().mean()
        # Noise and a wrong blur inflate what seems to be lost.
        return 0.2 * gained + 0.12 * (self._plausible.mean() / PLENTY**2).minimum(3 * gained)

    def _local_power(self, picture: Tensor) -> Tensor:
        return blur(F.avg_pool2d(luma(picture) ** 2, self.cell, ceil_mode=True), 2)

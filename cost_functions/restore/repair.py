"""All that is known about restoring one picture before a model is asked."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...steering.tiles import Box
from ..colour import chroma, luma
from ..resample import resize
from .diagnosis import Diagnosis
from .guess import first_guess
from .operators import Operator
from .regions import feathered, sharp_places
from .wiener import Powers

UNEVEN = 0.008  # the doubt of a blur that is not the same everywhere
TRACE = 0.22  # this much of what was taken for noise may stay, since some of it is texture


@dataclass(frozen=True)
class Repair:
    diagnosis: Diagnosis
    powers: Powers
    sharp: Tensor | None = None
    """1 where there is no blur to undo. Like those below, it has the result's size."""
    painted: Tensor | None = None
    """1 where the colour is given."""
    kept: Tensor | None = None
    """1 where the input's brightness stays as it is."""
    kept_colour: Tensor | None = None
    spare: Tensor | None = None
    """Faint detail of the input, which the guess leaves out, so that a model may draw it better."""
    is_part: bool = False
    """Whether the guess was made for a larger picture."""

    @property
    def fixed(self) -> Tensor | None:
        """1 where both stay."""
        return None if self.kept is None or self.kept_colour is None else self.kept.minimum(self.kept_colour)

    def within(self, box: Box) -> Repair:
        names = "sharp", "painted", "kept", "kept_colour", "spare"
        parts = {name: planes[(..., *box)] for name in names if (planes := getattr(self, name)) is not None}
        return replace(self, is_part=True, **parts)

    @classmethod
    def of(
        cls,
        diagnosis: Diagnosis,
        picture: Tensor,
        observed: Tensor,
        known: Tensor,
        where: Tensor | None,
        dabs: tuple[Tensor, Tensor] | None,
        device: torch.device,
        where_colour: Tensor | None = None,
    ) -> tuple[Repair, Tensor]:
        """With its guess. `observed` is the picture with its holes filled, and grey if its colour is to be invented.
        `dabs` are the painted objects and their chroma."""
        operator, noise = diagnosis.operator, diagnosis.noise

        def enlarged(planes: Tensor) -> Tensor:
            return resize(planes, [operator.scale * side for side in planes.shape[-2:]], "bicubic").clamp(0, 1)

        sharp = sharp_places(operator, noise, observed)
        kept, kept_colour = (
            known if diagnosis.is_sound else None if each is None else known * (1 - feathered(each))
            for each in (where, where_colour if operator.greyscale else where)
        )
        # Sharp surroundings would ring into the soft places, so they are blurred to match.
        blurred = (
            observed if sharp is None else observed.lerp(operator(enlarged(observed).expand(-1, 3, -1, -1)), sharp)
        )
        doubt = max(
            diagnosis.doubt,
            UNEVEN * (1 if where is not None else 0 if sharp is None else min(1, 20 * float(sharp.mean()))),
        )
        powers = Powers.of(
            operator, blurred, known if where is None else known * (where > where.max() / 2), noise, doubt
        )
        if diagnosis.is_sound:
            guess = observed
        else:
            guess = first_guess(operator, noise, powers, blurred.to(device)).to(observed.device)
        sharp, painted, kept, kept_colour = (
            each if each is None else enlarged(each) for each in (sharp, dabs and dabs[0], kept, kept_colour)
        )
        spare = None if diagnosis.is_sound else _spare(diagnosis, powers, blurred, guess)
        if sharp is not None:
            guess = guess.lerp(enlarged(observed), sharp)
        if dabs and painted is not None:
            guess = guess + painted * resize(dabs[1], guess.shape[-2:])
        repair = cls(diagnosis, powers, sharp, painted, kept, kept_colour, spare)
        if kept is not None or kept_colour is not None:
            plain = enlarged(picture.where(known > 0, observed))
            shares = ((share, part) for share, part in ((kept, luma), (kept_colour, chroma)) if share is not None)
            guess = guess + sum(share * part(plain - guess) for share, part in shares)
            guess = guess if repair.fixed is None else plain.where(repair.fixed == 1, guess)
        return repair, guess


def _spare(diagnosis: Diagnosis, powers: Powers, observed: Tensor, guess: Tensor) -> Tensor | None:
    operator, noise = diagnosis.operator, diagnosis.noise
    if operator.kernel is not None and not noise.jpeg:
        return None
    damaged = operator(guess.expand(-1, 3, -1, -1))
    plain = (
        first_guess(Operator(), noise, Powers(powers.contrast, 0 * powers.noise), observed) if noise.jpeg else damaged
    )
    return resize(plain.lerp(observed, TRACE * (operator.kernel is None)) - damaged, guess.shape[-2:], "bicubic")

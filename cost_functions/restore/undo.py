"""From a damaged picture and what the user says of it, to a goal."""

import math
from bisect import bisect
from dataclasses import replace

import torch
from torch import Tensor

from ..colour import luma
from ..masks import fill, held
from ..strays import without_strays
from .diagnosis import Diagnosis, Hints, diagnose
from .inpainting import Inpainting
from .observation import Observation
from .operators import Operator
from .repair import Repair
from .restoration import Restoration
from .texture import textured

MEASURED_FRAMES = 5


def undo(
    hints: Hints,
    picture: Tensor,
    given: Tensor,
    device: torch.device,
    video: bool = False,
    where: Tensor | None = None,
    painting: Tensor | None = None,
    where_colour: Tensor | None = None,
) -> Inpainting | Restoration:
    """All the tensors have the picture's batch and size. Heavy work is done on `device`, an item at a time."""
    operator, masked, count = hints.operator, bool(given.min() < 1), len(picture)
    known = without_strays(picture, given) if masked else given
    values = torch.empty_like(picture[:, : 1 if operator.greyscale else 3], memory_format=torch.contiguous_format)
    seen = [item for item, each in enumerate(known) if each.any() or not video] or [0]
    # A frame that is all new starts as the last known one.
    nearest = [seen[max(0, bisect(seen, item) - 1)] for item in range(count)]
    for item, near in enumerate(nearest):
        source = luma(picture[near, None]) if operator.greyscale else picture[near, None]
        # What is under a mask must not leak.
        values[item] = (fill(source, held(known[near, None], 1)) if masked else source)[0]

    def inpainting(note: str = "") -> Inpainting:
        for item, near in enumerate(nearest if masked else ()):
            values[item] = textured(values[item, None], known[near, None])[0]
        return replace(
            Inpainting.of(Observation([Operator()] * count, values, known, masked), picture, given), note=note
        )

    if hints.is_empty:
        return inpainting()

    def at(item: int) -> tuple[Tensor, Tensor, Tensor | None]:
        return values[item, None], held(known[item, None], 1), None if where is None else where[item, None]

    diagnoses: list[Diagnosis]
    if video:  # one for all frames, or the repair would flicker
        found = [diagnose(hints, *at(item)) for item in seen[:: math.ceil(len(seen) / MEASURED_FRAMES)]]
        diagnoses = [sorted(found, key=lambda each: each.noise.level)[len(found) // 2]] * count
    else:
        diagnoses = [diagnose(hints, *at(item)) for item in range(count)]
    if masked and all(each.is_sound for each in diagnoses):
        return inpainting(f" {diagnoses[0].text}")
    guess, repairs = values.new_empty(count, 3, *(operator.scale * side for side in values.shape[-2:])), []
    for item, diagnosis in enumerate(diagnoses):
        dabs = None
        if painting is not None:
            from .dabs import spread_dabs  # scipy's solvers are slow to import

            dabs = spread_dabs(painting[item, None], picture[item, None])
        observed, _, region = at(item)
        coloured = None if where_colour is None else where_colour[item, None]
        repair, guess[item, None] = Repair.of(
            diagnosis, picture[item, None], observed, given[item, None], region, dabs, device, coloured
        )
        repairs.append(repair)
    return Restoration(Observation([each.operator for each in diagnoses], values, known, masked), repairs, guess, given)

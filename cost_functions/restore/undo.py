"""From a damaged picture and what the user says of it, to a goal."""

import math
from bisect import bisect

import torch
from torch import Tensor

from ..colour import luma
from ..masks import fill
from .diagnosis import Diagnosis, Hints, diagnose
from .inpainting import Inpainting
from .observation import Observation
from .repair import Repair
from .restoration import Restoration
from .texture import textured

MEASURED_FRAMES = 5


def undo(
    hints: Hints,
    picture: Tensor,
    known: Tensor,
    device: torch.device,
    video: bool = False,
    where: Tensor | None = None,
    painting: Tensor | None = None,
) -> Inpainting | Restoration:
    """All the tensors have the picture's batch and size. Heavy work is done on `device`, an item at a time."""
    operator, masked, count = hints.operator, bool(known.min() < 1), len(picture)
    values = torch.empty_like(picture[:, : 1 if operator.greyscale else 3], memory_format=torch.contiguous_format)
    seen = [item for item, each in enumerate(known) if each.any() or not video] or [0]
    for item in range(count):
        near = seen[max(0, bisect(seen, item) - 1)]  # a frame that is all new starts as the last known one
        source = luma(picture[near, None]) if operator.greyscale else picture[near, None]
        values[item] = (fill(source, known[near, None]) if masked else source)[0]  # what is under a mask must not leak
        if masked and hints.is_empty:
            values[item] = textured(values[item, None], known[near, None])[0]
    if hints.is_empty:
        return Inpainting.of(Observation([operator] * count, values, known, masked))

    def at(item: int) -> tuple[Tensor, Tensor, Tensor | None]:
        return values[item, None], known[item, None], None if where is None else where[item, None]

    diagnoses: list[Diagnosis]
    if video:  # one for all frames, or the repair would flicker
        found = [diagnose(hints, *at(item)) for item in seen[:: math.ceil(len(seen) / MEASURED_FRAMES)]]
        diagnoses = [sorted(found, key=lambda each: each.noise.level)[len(found) // 2]] * count
    else:
        diagnoses = [diagnose(hints, *at(item)) for item in range(count)]
    guess, repairs = values.new_empty(count, 3, *(operator.scale * side for side in values.shape[-2:])), []
    for item, diagnosis in enumerate(diagnoses):
        dabs = None
        if painting is not None:
            from .dabs import spread_dabs  # scipy's solvers are slow to import

            dabs = spread_dabs(painting[item, None], picture[item, None])
        repair, guess[item, None] = Repair.of(diagnosis, picture[item, None], *at(item), dabs, device)
        repairs.append(repair)
    return Restoration(Observation([each.operator for each in diagnoses], values, known, masked), repairs, guess)

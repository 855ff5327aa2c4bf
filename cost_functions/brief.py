"""All that Restore and Edit ask of one picture. Chained nodes add to one brief, which becomes one goal."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..steering.timing import ONE_FRAME, Timing
from .edit.goal import Edit
from .edit.regions import Region
from .masks import union
from .resample import resize
from .restore.diagnosis import Hints
from .restore.inpainting import Inpainting
from .restore.operators import Operator
from .restore.restoration import Restoration
from .restore.undo import undo
from .restore.video import Video

PADDING = 0.5  # the grey that the host pads a picture with. No 8-bit picture has it
INTACT = Hints(Operator())


@dataclass(frozen=True)
class Brief:
    """Each tensor has the picture's size, and a batch of `count` or of one."""

    picture: Tensor
    strength: float = 1.0
    """Of all but the regions, which have their own."""
    hole: Tensor | None = None
    hints: Hints = INTACT
    where: Tensor | None = None
    """Where blur and noise are undone. None is everywhere."""
    where_colour: Tensor | None = None
    painting: Tensor | None = None
    regions: tuple[Region, ...] = ()
    spared: Tensor | None = None
    """What a chained Hold lets change."""
    transparency: Tensor | None = None
    timing: Timing = ONE_FRAME
    """Its frames may be more than the picture's."""

    @property
    def planes(self) -> list[Tensor]:
        own = self.picture, self.hole, self.where, self.where_colour, self.painting, self.spared
        return [each for each in (*own, *(region.mask for region in self.regions)) if each is not None]

    @property
    def count(self) -> int:
        return max(map(len, self.planes))

    @property
    def size(self) -> tuple[int, int]:
        """Of the result."""
        return self.hints.operator.scale * self.picture.shape[2], self.hints.operator.scale * self.picture.shape[3]

    @property
    def acts(self) -> bool:
        if self.regions:
            return any(region.strength for region in self.regions)
        return self.strength > 0 and (self.hole is None or bool(self.hole.min() < 1))

    @property
    def name(self) -> str:
        """As a user would know its nodes."""
        operator, hints = self.hints.operator, self.hints
        inputs = {"mask": self.hole is not None, f"scale {operator.scale}": operator.scale > 1}
        inputs |= {"blur": hints.measure_blur or operator.kernel is not None, "noise": bool(hints.noise)}
        inputs |= {"greyscale": operator.greyscale, "where": union(self.where, self.where_colour) is not None}
        stated = ", ".join(name for name, is_set in inputs.items() if is_set)
        return " with ".join(["Edit"] * bool(self.regions) + [f"Restore ({stated})"] * bool(stated)) or "Restore"

    def goal(self, device: torch.device) -> tuple[Edit | Inpainting | Restoration | Video, Tensor]:
        """With its guess."""
        picture = self._whole(self.picture)
        if self.regions and self.hole is None and self.hints.is_empty:
            return Edit(picture, self.regions), picture
        hole = union(self.hole, self.spared if self.hints.is_empty and not self.regions else None)
        known = self._whole(torch.ones_like(picture[:1, :1]) if hole is None else 1 - hole)
        places = (
            None if each is None else self._whole(each) for each in (self.where, self.painting, self.where_colour)
        )
        rest = undo(self.hints, picture, known, device, self.timing.frames > 1, *places)
        if self.regions:
            masks = (None if each.mask is None else F.interpolate(each.mask, self.size) for each in self.regions)
            regions = tuple(replace(each, mask=mask) for each, mask in zip(self.regions, masks, strict=True))
            return Edit(rest.guess, regions, rest, self.strength), rest.guess
        return Video(rest, self.timing, device) if self.timing.frames > 1 else rest, rest.guess

    def start(self, guess: Tensor) -> Tensor | None:
        """The picture for a `denoise` under 1 to keep some of, if that is not the guess: a hole has its original."""
        if self.hole is None:
            return None
        shown = self._whole((self.hole == 1) & (self.picture != PADDING).any(1, keepdim=True))
        if not shown.any():
            return None
        original = resize(self._whole(self.picture), self.size, "bicubic")
        return original.where(F.interpolate(shown.float(), self.size) > 0, guess)

    def _whole(self, planes: Tensor) -> Tensor:
        """With an item for each result. New frames are 0."""
        planes = planes.expand(self.count, -1, -1, -1)
        return (
            F.pad(planes, (0,) * 7 + (self.timing.frames - self.count,)) if self.timing.frames > self.count else planes
        )

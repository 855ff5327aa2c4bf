"""All that Restore and Edit ask of one picture. Chained nodes add to one brief, which becomes one goal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..steering.goal import PictureGoal
from ..steering.tiles import Tiles
from ..steering.timing import ONE_FRAME, Timing
from .edit.goal import Edit
from .edit.regions import Region
from .masks import union
from .resample import resize
from .restore.diagnosis import Hints
from .restore.operators import Operator
from .restore.restoration import Restoration
from .restore.tiled import Tiled
from .restore.undo import undo
from .restore.video import Video

PADDING = 0.5  # the grey that the host pads a picture with. No 8-bit picture has it
MEGAPIXEL = 1024**2  # as the host counts
LARGE = 2  # times the model's area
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
    zoom: float = 1.0
    """The scale that the user asked for. The operator has the next whole one."""
    area: float = MEGAPIXEL
    """The size, in pixels, at which the model works best."""
    focus: str = "auto"
    may_crop: bool = True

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
        return round(self.zoom * self.picture.shape[2]), round(self.zoom * self.picture.shape[3])

    @property
    def is_large(self) -> bool:
        return self.focus != "whole" and math.prod(self.size) > LARGE * self.area

    @property
    def redrawn(self) -> list[Tensor | None]:
        """The masks of what is drawn anew."""
        return [*self._holes, *(region.mask for region in self.regions)]

    @property
    def _holes(self) -> list[Tensor | None]:
        return [self.hole, self.spared if self.hints.is_empty and not self.regions else None]

    @cached_property
    def place(self) -> Tensor | None:
        """What may change. None if that can be anywhere."""
        restored = [self.where] * self.hints.repairs + [self.where_colour] * self.hints.operator.greyscale
        if any(each is None for each in (*restored, *(region.mask for region in self.regions))):
            return None
        return union(*self.redrawn, *restored)

    def tiles(self, unit: int) -> Tiles | None:
        if not self.is_large or self.timing.frames > 1:
            return None
        return Tiles.of(self.size, self.area, math.lcm(unit, self.hints.operator.scale))

    @property
    def acts(self) -> bool:
        if self.regions:
            return any(region.strength for region in self.regions)
        return self.strength > 0 and (self.hole is None or bool(self.hole.min() < 1))

    @property
    def name(self) -> str:
        """As a user would know its nodes."""
        operator, hints = self.hints.operator, self.hints
        inputs = {"mask": self.hole is not None, f"scale {self.zoom:g}": operator.scale > 1}
        inputs |= {"blur": hints.measure_blur or operator.kernel is not None, "noise": bool(hints.noise)}
        inputs |= {"greyscale": operator.greyscale, "where": union(self.where, self.where_colour) is not None}
        stated = ", ".join(name for name, is_set in inputs.items() if is_set)
        return " with ".join(["Edit"] * bool(self.regions) + [f"Restore ({stated})"] * bool(stated)) or "Restore"

    def goal(self, device: torch.device, tiles: Tiles | None) -> tuple[PictureGoal, Tensor]:
        """With its guess."""
        picture = self._whole(self.picture)
        if self.regions and self.hole is None and self.hints.is_empty:
            return Edit(picture, self.regions), picture
        hole = union(*self._holes)
        known = self._whole(torch.ones_like(picture[:1, :1]) if hole is None else 1 - hole)
        places = (
            None if each is None else self._whole(each) for each in (self.where, self.painting, self.where_colour)
        )
        rest = undo(self.hints, picture, known, device, self.timing.frames > 1, *places)
        goal = Tiled(rest, tiles, device) if tiles and isinstance(rest, Restoration) else rest
        if self.regions:
            masks = (None if each.mask is None else F.interpolate(each.mask, self.size) for each in self.regions)
            regions = tuple(replace(each, mask=mask) for each, mask in zip(self.regions, masks, strict=True))
            return Edit(rest.guess, regions, goal, self.strength), rest.guess
        return Video(rest, self.timing, device) if self.timing.frames > 1 else goal, rest.guess

    def start(self, guess: Tensor) -> Tensor | None:
        """The picture for a `denoise` under 1 to keep some of, if that is not the guess: a hole has its original."""
        if self.hole is None:
            return None
        shown = self._whole((self.hole == 1) & ((self.picture - PADDING).abs() > 1e-4).any(1, keepdim=True))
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

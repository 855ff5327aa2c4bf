"""A family of coloured solids, ray-traced. It shares no code with the voxels that are fitted to its pictures."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SHAPES = ("ball", "box", "drum")
PAINTS = torch.tensor([[9, 1, 1], [1, 7, 2], [1, 3, 9], [9, 8, 1], [8, 2, 8], [1, 8, 8], [9, 5, 1], [3, 3, 3]]) / 10
SUN = F.normalize(torch.tensor([0.4, 0.8, 0.45]), dim=0)
ELEVATION = 15.0


class Part(NamedTuple):
    shape: int
    paint: int
    centre: tuple[float, float, float]
    half: tuple[float, float, float]

    def entry(self, eye: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
        """How far along each ray it is first met, and the normal there. It is a round part cut by slabs."""
        half = torch.tensor(self.half)
        start, along = (eye - torch.tensor(self.centre)) / half, rays / half
        is_round = torch.tensor({"ball": [1, 1, 1], "box": [0, 0, 0], "drum": [1, 0, 1]}[SHAPES[self.shape]])
        ends = torch.stack([(-1 - start) / along, (1 - start) / along])
        (near, axis), far = ends.amin(0).max(-1), ends.amax(0).amin(-1)
        normal = F.one_hot(axis, 3) * -along.sign()
        if is_round.any():
            a, b, c = ((is_round * x * y).sum(-1) for x, y in ((along, along), (along, start), (start, start)))
            root = (b**2 - a * (c - 1)).sqrt()  # NaN for a miss
            first = (-b - root) / a
            normal = normal.where((near > first)[..., None], is_round * (start + first[..., None] * along) / half)
            near, far = near.maximum(first), far.minimum((-b + root) / a)
        return near.where(near < far, math.inf), F.normalize(normal, dim=-1)


@dataclass(frozen=True)
class Solid:
    """A body, a cap on top of it and a knob on one side, each with a shape and a paint of its own."""

    parts: tuple[Part, ...]

    @classmethod
    def drawn(cls, seed: int) -> Solid:
        dice = random.Random(seed)
        width, height, depth, cap, knob = (dice.uniform(*span) for span in [(0.3, 0.5)] * 3 + [(0.16, 0.26)] * 2)
        turn = dice.uniform(0, math.tau)
        places = (0, -0.15, 0), (0, height - 0.1, 0), (0.5 * math.sin(turn), -0.15, 0.5 * math.cos(turn))
        halves = (width, height, depth), (cap,) * 3, (knob,) * 3
        paints = dice.sample(range(len(PAINTS)), 3)
        return cls(tuple(Part(dice.randrange(len(SHAPES)), *each) for each in zip(paints, places, halves, strict=True)))

    def seen(self, azimuths: Sequence[float], side: int, lens: float = 40.0, elevation: float = ELEVATION) -> Tensor:
        """Pictures on white. `lens` is the field of view. As the azimuth grows, the camera moves to its right."""
        turn, tilt, reach = torch.tensor(azimuths).deg2rad(), math.radians(elevation), math.tan(math.radians(lens / 2))
        back = torch.stack([turn.sin() * math.cos(tilt), 0 * turn + math.sin(tilt), turn.cos() * math.cos(tilt)], 1)
        right = torch.stack([turn.cos(), 0 * turn, -turn.sin()], 1)
        back, right, up = (each[:, None, None] for each in (back, right, torch.linalg.cross(back, right)))
        line = reach * ((torch.arange(2 * side) + 0.5) / side - 1)
        rays = line[:, None] * right - line[:, None, None] * up - back
        depth, picture = torch.full(rays.shape[:-1], math.inf), torch.ones_like(rays)
        for part in self.parts:
            distance, normal = part.entry(back / reach, rays)
            shaded = PAINTS[part.paint] * (0.75 + 0.25 * normal @ SUN)[..., None]
            picture, depth = shaded.where((distance < depth)[..., None], picture), depth.minimum(distance)
        return F.avg_pool2d(picture.movedim(-1, 1), 2)

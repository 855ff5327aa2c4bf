"""Finds faces at any size and turn, though the detector sees only upright ones of 20 to 250 pixels."""

import math
from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.ops import nms
from torchvision.transforms.v2.functional import pil_to_tensor

from ...networks.face import SIDE
from ...networks.yunet import YuNet
from .views import View

# Where recognisers expect the eyes, the nose and the corners of the mouth, in a view.
TEMPLATE = torch.tensor([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j]) + (0.5 + 0.5j)
TEMPLATE = 2 * TEMPLATE / SIDE - (1 + 1j)
SEARCH = (160, 480)  # the sizes at which the picture is looked at
CROWD = (1440, 2880)  # and those for the small faces of a group
TURNS = (0, 90, 180, 270)  # a second look rights what lies between
TILTS = (-20, 20)
UPRIGHT = 0.02  # added to the score of an upright face, and taken from that of one upside down
MOST_FACES = 8
SURE, STEADY = 0.9, 0.25  # the least score, and the most that the points of two looks may differ by
CLOSE, CLOSE_SIDE = 1.2, 128  # the view for a second look, at the detector's best size


class Found(NamedTuple):
    points: Tensor
    """Eyes, nose and corners of the mouth, as x + iy."""
    outline: Tensor
    """The corners of its box, which is turned as the face is."""
    score: float

    @property
    def view(self) -> View:
        """The least-squares similarity from the template to the five points."""
        template, points = TEMPLATE - TEMPLATE.mean(), self.points
        turn = complex((template.conj() * (points - points.mean())).sum() / template.abs().square().sum())
        return View(complex(points.mean()) - turn * complex(TEMPLATE.mean()), turn, 1j * turn)

    @property
    def box(self) -> Tensor:
        places = torch.view_as_real(self.outline)
        return torch.cat([places.amin(0), places.amax(0)])

    @property
    def area(self) -> float:
        return float((self.outline[1] - self.outline[0]).abs() * (self.outline[3] - self.outline[0]).abs())


def find_faces(detector: YuNet, picture: Tensor, mask: Tensor | None, crowd: Sequence[int] = ()) -> list[Found]:
    """The largest first. With a mask, those whose noses are in it. A `crowd` must be upright."""
    picture, whole = picture.detach(), View.round(picture, mask).widened(1 if mask is None else 2)
    reach, faces = min(whole.pixels, 2 * max(picture.shape[2:])) / 2, list[Found]()
    for size, turn in (*product(SEARCH, TURNS), *product(crowd, [0])):
        zoom = min(size / (2 * reach), 2.5)
        side = round(2 * reach * zoom) + 64
        view = View(whole.centre, side / zoom / 2, 1j * side / zoom / 2).turned(turn)
        for seen in _detect(detector, picture, view, side)[: MOST_FACES * (8 if crowd else 1)]:
            if (mask is None or _is_in(seen, mask)) and all(_apart(seen.view, each.view) > 0.5 for each in faces):
                faces += filter(None, [second_look(detector, picture, seen.view, TILTS)])
    if not faces:
        return []
    kept = nms(torch.stack([each.box for each in faces]), torch.tensor([each.score for each in faces]), 0.3)
    return sorted((faces[place] for place in kept), key=lambda each: -each.area)


def second_look(detector: YuNet, picture: Tensor, view: View, tilts: Sequence[int] = (0,)) -> Found | None:
    """The face that is about there. The detector is as sure of a flower, or of a face upside down, as of a face. But it
    does not find the same five points again in their mirror images, least of all at those `tilts`."""

    def look(view: View) -> Found | None:
        faces = _detect(detector, picture.detach(), view.widened(CLOSE), CLOSE_SIDE)
        return next((each for each in faces if each.area > abs(view.across) ** 2 / 2), None)

    for _ in range(3):
        if (face := look(view)) is None:
            return None
        before, view = view, face.view
        if _apart(view, before) < 0.1:
            break
    twins = [*filter(None, (look(view.mirrored().turned(tilt)) for tilt in tilts))]
    if face is None or len(twins) < len(tilts) or (score := fmean(twin.score for twin in twins)) < SURE:
        return None
    points = torch.stack([twin.points[[1, 0, 2, 4, 3]] for twin in twins])
    doubt = float((face.points - points).abs().mean()) / abs(view.across)
    upright = UPRIGHT * view.across.real / abs(view.across)
    return (
        Found(torch.cat([points, face.points[None]]).mean(0), face.outline, score - doubt + upright)
        if doubt < STEADY
        else None
    )


def face_mask(detector: YuNet, picture: Tensor) -> Tensor:
    """An oval on each face of one picture, shaped (height, width)."""
    mask, circle = Image.new("1", (picture.shape[3], picture.shape[2])), (1j * torch.linspace(0, math.tau, 65)).exp()
    for face in find_faces(detector, picture, None, crowd=CROWD):
        oval = View.within(face.outline).widened(1.2).at(circle)
        ImageDraw.Draw(mask).polygon(torch.view_as_real(oval).flatten().tolist(), 1)
    return pil_to_tensor(mask)[0].float()


def _detect(detector: YuNet, picture: Tensor, view: View, side: int) -> list[Found]:
    """The surest first."""
    boxes, points, scores = detector(view.crop(picture, side, 0.5))
    outlines = torch.complex(boxes[:, [0, 2, 2, 0]], boxes[:, [1, 1, 3, 3]])
    points, outlines = (view.at(2 * each / side - (1 + 1j)) for each in (points, outlines))
    return [*map(Found, points, outlines, scores.tolist(), strict=True)]


def _apart(first: View, second: View) -> float:
    return (abs(first.across - second.across) + abs(first.centre - second.centre)) / abs(second.across)


def _is_in(face: Found, mask: Tensor) -> bool:
    nose = torch.view_as_real(face.points[2]).long().clamp(min=0)
    column, row = nose.minimum(torch.tensor(mask.shape[:1:-1]) - 1)
    return bool(mask[0, 0, row, column] > mask.max() / 2)

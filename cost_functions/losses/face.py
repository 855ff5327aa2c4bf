"""A loss that asks that a face in the picture is a given person's."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.ops import box_area, box_iou, nms
from torchvision.transforms.v2.functional import pil_to_tensor

from ...networks.face import SIDE, FaceRecogniser
from ...networks.yunet import Faces
from ...steering.goal import Loss, Sample, Score
from ..resample import resize
from .views import View

# Where recognisers expect the eyes, the nose and the corners of the mouth.
TEMPLATE = torch.tensor([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j]) + (0.5 + 0.5j)
SEARCH = (160, 480)  # the detector sees faces of about 20 to 250 pixels, so it looks at the picture at two sizes
CROWD = (1440, 2880)  # and at these for the small faces of a group
MOST_FACES = 8
SURE = 0.9
SHAKE = 0.03
DETAILS = 2  # the weight of the feature map, against the embedding's


def find_faces(network: FaceRecogniser, picture: Tensor, mask: Tensor | None, is_crowd: bool = False) -> Faces:
    """The largest first. With a mask, those whose noses are in it."""
    found, (height, width) = [], picture.shape[-2:]
    view = View.round(picture, mask)
    reach = view.across + view.down if mask is None else 2 * (view.across + view.down)
    left, top = (max(0, int(side)) for side in ((view.centre - reach).real, (view.centre - reach).imag))
    part = picture.detach()[..., top : int((view.centre + reach).imag), left : int((view.centre + reach).real)]
    for longest in SEARCH + CROWD * is_crowd:
        zoom = min(longest / max(part.shape[-2:]), 2.5)
        small = resize(part, [max(1, round(zoom * side)) for side in part.shape[-2:]])
        boxes, points, scores = network.detector(F.pad(small, (32,) * 4, value=0.5))
        corner = torch.tensor([left, top] * 2)
        found.append(Faces((boxes - 32) / zoom + corner, (points - (32 + 32j)) / zoom + complex(left, top), scores))
    boxes, points, scores = (torch.cat(parts) for parts in zip(*found, strict=True))
    kept = nms(boxes, scores, 0.3)
    if mask is not None:
        noses = points[kept, 2]
        inside = mask[0, 0][noses.imag.long().clamp(0, height - 1), noses.real.long().clamp(0, width - 1)]
        kept = kept[inside > mask.max() / 2]
    kept = kept[box_area(boxes[kept]).argsort(descending=True)][: MOST_FACES * (1 + 7 * is_crowd)]
    kept = kept[[_is_face(network, picture.detach(), points[place]) for place in kept]]
    return Faces(boxes[kept], points[kept], scores[kept])


def face_mask(network: FaceRecogniser, picture: Tensor) -> Tensor:
    """An oval on each face of one picture, shaped (height, width)."""
    mask = Image.new("1", (picture.shape[3], picture.shape[2]))
    for first, last in find_faces(network, picture, None, True).boxes.view(-1, 2, 2):
        margin = (last - first) / 10
        ImageDraw.Draw(mask).ellipse([*(first - margin).tolist(), *(last + margin).tolist()], 1)
    return pil_to_tensor(mask)[0].float()


def _is_face(network: FaceRecogniser, picture: Tensor, points: Tensor) -> bool:
    """A second look, mirrored and at the detector's best size. A small face and a flower score alike at the first."""
    centre, across, down = aligned(points).mirrored()
    return bool((network.detector(View(centre, 1.1 * across, 1.1 * down).crop(picture, 128)).scores > SURE).any())


def aligned(points: Tensor) -> View:
    """The least-squares similarity from the template to five landmarks."""
    template = TEMPLATE - TEMPLATE.mean()
    turn = complex((template.conj() * (points - points.mean())).sum() / template.abs().square().sum())
    centre = complex(points.mean()) + turn * (SIDE * (0.5 + 0.5j) - complex(TEMPLATE.mean()))
    return View(centre, turn * SIDE / 2, 1j * turn * SIDE / 2)


@dataclass(frozen=True)
class Face(Loss):
    network: FaceRecogniser
    embedding: Tensor
    features: Tensor
    name = "Face"
    first_sigma = 0.9

    @classmethod
    def of(cls, network: FaceRecogniser, references: Tensor, masks: Tensor | None) -> "Face":
        """Averages the largest face of each reference, and its mirror image."""
        seen = []
        for place, reference in enumerate(references.split(1)):
            faces = find_faces(network, reference, None if masks is None else masks[place % len(masks), None])
            if not len(faces.points):
                raise ValueError(
                    f"No face was found in reference picture {place + 1}. Use one that shows an upright face of at "
                    "least a twentieth of its width, or a DINOv2 encoder for animals and objects."
                )
            view = aligned(faces.points[0])
            seen += [network(each.crop(reference, SIDE)) for each in (view, view.mirrored())]
        return cls(network, *(F.normalize(torch.stack(parts).mean(0)) for parts in zip(*seen, strict=True)))

    def __call__(self, sample: Sample) -> Score | None:
        if (found := self._locate(sample)) is None:
            return None
        view, box = found
        likeness, details = self._likeness(view.shaken(sample.dice, SHAKE), sample)
        # An embedding alone is easily matched by a face that only this network takes for the person.
        return Score(1 - likeness + (0 if sample.dice is None else DETAILS * (1 - details)), [box])

    def describe(self, sample: Sample) -> str:
        if (found := self._locate(sample)) is None:
            return "no face was found for this person, so nothing was steered."
        likeness = float(self._likeness(found[0], sample)[0])
        verdict = "a close likeness" if likeness > 0.75 else "a resemblance" if likeness > 0.5 else "someone else"
        return f"{verdict}: {likeness:.0%} by the network that steered, which flatters. Strangers score under 35%."

    def _likeness(self, view: View, sample: Sample) -> tuple[Tensor, Tensor]:
        embedding, features = self.network(view.crop(sample.picture, SIDE))
        return (embedding * self.embedding).sum(), (features * self.features).sum()

    @torch.no_grad()
    def _locate(self, sample: Sample) -> tuple[View, Tensor] | None:
        """Of the faces that no other subject has, the one that is large and most like this person."""
        boxes, points, _ = find_faces(self.network, sample.picture, sample.mask)
        free = [
            place
            for place, box in enumerate(boxes)
            if not any(box_iou(box[None], each[None]) > 0.3 for each in sample.taken)
        ]
        free = [
            place for place in free if box_area(boxes)[place] > box_area(boxes)[free[0]] / 4
        ]  # not the crowd behind
        if len(free) > 1:
            free.sort(key=lambda place: -float(self._likeness(aligned(points[place]), sample)[0]))
        return (aligned(points[free[0]]), boxes[free[0]]) if free else None

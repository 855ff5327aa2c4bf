"""A loss that asks that a face in the picture is a given person's."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from ...networks.face import SIDE, FaceRecogniser
from ...steering.goal import Loss, Sample, Score
from .finding import Found, find_faces, second_look
from .views import CORNERS, View

FEATURES = torch.tensor([-0.35 - 0.3j, 0.35 - 0.3j, 0.65j])  # the brows and the mouth, in its view
SHAKE = 0.03
DETAILS = 3  # the weight of the feature map, against the embedding's


@dataclass(frozen=True)
class Face(Loss):
    network: FaceRecogniser
    embedding: Tensor
    features: Tensor
    origin: str = ""
    name = "Face"
    first_sigma, force = 0.9, 1.2

    @classmethod
    def of(cls, network: FaceRecogniser, references: Tensor, masks: Tensor | None) -> Face:
        """Averages the largest face of each reference, and its mirror image."""
        seen = []
        for place, reference in enumerate(references.split(1)):
            faces = find_faces(network.detector, reference, None if masks is None else masks[place % len(masks), None])
            if not faces:
                raise ValueError(
                    f"No face was found in reference picture {place + 1}. Use one that shows a whole face of at "
                    "least a twentieth of its width, or a DINOv2 encoder for animals and objects."
                )
            view = faces[0].view
            needed = torch.view_as_real(view.at(FEATURES))
            if (needed < 0).any() or (needed > torch.tensor(reference.shape[:1:-1])).any():
                raise ValueError(
                    f"The face in reference picture {place + 1} is cut off by the picture's edge, and would give a "
                    "poor likeness. Use one that shows it from the brows to the mouth."
                )
            seen += [network(each.crop(reference, SIDE)) for each in (view, view.mirrored())]
        embedding, features = (F.normalize(torch.stack(parts).mean(0)) for parts in zip(*seen, strict=True))
        return cls(network, embedding, features)

    def __call__(self, sample: Sample) -> Score | None:
        if (found := self._locate(sample)) is None:
            return None
        likeness, details = self._likeness(found.view.shaken(sample.dice, SHAKE), sample)
        # An embedding alone is easily matched by a face that only this network takes for the person.
        value = 1 - likeness + (0 if sample.dice is None else DETAILS * (1 - details))
        return Score(value, [found.box], found.view.at(CORNERS))

    def describe(self, sample: Sample) -> str:
        if (found := self._locate(sample)) is None:
            return "no face was found for this person, so nothing was steered."
        likeness = float(self._likeness(found.view, sample)[0])
        verdict = "a close likeness" if likeness > 0.75 else "a resemblance" if likeness > 0.5 else "someone else"
        return f"{verdict}: {likeness:.0%} by the network that steered, which flatters. Strangers score under 35%."

    def _likeness(self, view: View, sample: Sample) -> tuple[Tensor, Tensor]:
        embedding, features = self.network(view.crop(sample.picture, SIDE))
        return (embedding * self.embedding).sum(), (features * self.features).sum()

    @torch.no_grad()
    def _locate(self, sample: Sample) -> Found | None:
        """Of the faces that no other subject has, the one that is large and most like this person."""

        def is_free(face: Found) -> bool:
            return not any(box_iou(face.box[None], each[None]) > 0.3 for each in sample.taken)

        if sample.trace is not None:
            face = second_look(self.network.detector, sample.picture, View.within(sample.trace))
            if face and is_free(face):
                return face
        faces = [*filter(is_free, find_faces(self.network.detector, sample.picture, sample.mask))]
        faces = [each for each in faces if each.area > faces[0].area / 4]  # not the crowd behind
        return max(faces, key=lambda each: float(self._likeness(each.view, sample)[0]), default=None)

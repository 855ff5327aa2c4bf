import torch
from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.losses.finding import face_mask
from ..host import images
from ..host.encoders import Encoder
from ..networks.face import FaceRecogniser
from .schema import EncoderSocket, schema


class FlowChefFindFaces(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Find faces (FlowChef)",
            "Makes a mask of every face, for Restore to work on one by one.",
            [
                EncoderSocket.Input("encoder", tooltip="A face recogniser, which brings the detector."),
                io.Image.Input("image", tooltip="A picture with faces in it."),
            ],
            [io.Mask.Output(tooltip="White on each face.")],
            aliases=["face detailer", "fix faces", "detect"],
        )

    @classmethod
    def execute(cls, encoder: Encoder, image: Tensor) -> io.NodeOutput:
        network = encoder.as_kind(FaceRecogniser)
        masks = torch.stack([face_mask(network.detector, each) for each in images.to_picture(image).split(1)])
        if not masks.any():
            raise ValueError("No face was found in the image. Paint a mask instead.")
        return io.NodeOutput(masks)

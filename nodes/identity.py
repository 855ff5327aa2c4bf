import hashlib
from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.losses.face import Face
from ..cost_functions.losses.subject import Subject
from ..cost_functions.resample import resize
from ..host import images
from ..host.chain import chain_loss
from ..host.encoders import Encoder
from ..networks.dino import Dino
from ..networks.face import FaceRecogniser
from .schema import EARLIER, GUIDANCE, MODEL_VAE, EncoderSocket, fraction, schema, soft_inputs

ITERATIONS = {Face: 28, Subject: 76}


class AnchoredIDGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Keep a face or an object (FlowChef)",
            "Draws the subject of a reference in your prompt's scene. Use a person's likeness only with their consent.",
            [
                MODEL_VAE,
                EncoderSocket.Input("encoder", tooltip="A face recogniser for a face; DINOv2 for anything else."),
                io.Image.Input("reference", tooltip="One picture of the subject, or a batch of several."),
                *soft_inputs(-1, "Where the subject goes. Without it, the subject is found."),
                fraction("rigid", 0.0, "For objects: also match the first reference's pixels, as for a product.", True),
                io.Mask.Input(
                    "reference_mask",
                    optional=True,
                    tooltip="The subject in the reference. Without it, the largest face or the main object.",
                ),
                EARLIER,
            ],
            [GUIDANCE],
            aliases=["face", "identity", "character", "consistent", "rectifid", "personalize", "pulid"],
        )

    @classmethod
    def execute(
        cls,
        encoder: Encoder,
        reference: Tensor,
        rigid: float = 0.0,
        reference_mask: Tensor | None = None,
        iterations: int = -1,
        **soft: Any,
    ) -> io.NodeOutput:
        network = encoder.as_kind(FaceRecogniser, Dino)
        pictures = images.to_picture(reference, "reference")
        masks = images.to_mask(reference_mask, pictures.shape[-2:])
        if masks is not None:
            images.common_batch(reference=len(pictures), reference_mask=len(masks))
        loss = (
            Subject.of(network, pictures, masks, rigid)
            if isinstance(network, Dino)
            else Face.of(network, pictures, masks)
        )
        thumbnails = (resize(each, (16, 16)).contiguous() for each in (pictures, masks) if each is not None)
        loss = replace(loss, origin=hashlib.sha256(b"".join(each.numpy().tobytes() for each in thumbnails)).hexdigest())
        iterations = ITERATIONS[type(loss)] if iterations < 0 else iterations
        return io.NodeOutput(chain_loss(loss, (network,), iterations=iterations, **soft))

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..cost_functions.losses.label_map import read_legend, read_shapes
from ..cost_functions.losses.layout import Layout
from ..host import images
from ..host.chain import chain_loss
from ..host.encoders import Encoder
from ..networks.labeller import Segmenter
from .schema import EARLIER, GUIDANCE, MODEL_VAE, EncoderSocket, schema, soft_inputs

ITERATIONS = 40


class SegmentationGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Follow a layout (FlowChef)",
            "Puts a class where a mask is, or each class where its colour is in a label map.",
            [
                MODEL_VAE,
                EncoderSocket.Input("encoder", tooltip="A semantic segmentation network."),
                io.String.Input(
                    "classes",
                    multiline=True,
                    tooltip='The class of the mask. With a label map, lines like "sky: #3366ff".',
                ),
                *soft_inputs(ITERATIONS, "The shape of the class. With a label map, where that map applies."),
                io.Image.Input("label_map", optional=True, tooltip="A flat colour for each class."),
                EARLIER,
            ],
            [GUIDANCE],
            aliases=["segmentation", "layout", "composition", "regional", "label map"],
        )

    @classmethod
    def execute(
        cls,
        encoder: Encoder,
        classes: str,
        label_map: Tensor | None = None,
        mask: Tensor | None = None,
        iterations: int = ITERATIONS,
        **soft: Any,
    ) -> io.NodeOutput:
        network = encoder.as_kind(Segmenter)
        if label_map is not None:
            legend = read_legend(classes)
            names, shapes = list(legend), read_shapes(images.to_picture(label_map, "label_map"), legend)
        elif (shape := images.to_mask(mask)) is not None:
            names, shapes, mask = [classes], shape, None
        else:
            raise ValueError("There is no layout to follow. Paint a mask, or connect a label_map.")
        loss = Layout(network, [network.find(name) for name in names], shapes)
        return io.NodeOutput(chain_loss(loss, (network,), mask=mask, iterations=iterations, batch=len(shapes), **soft))

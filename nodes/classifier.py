from typing import Any

from comfy_api.latest import io

from ..cost_functions.losses.category import Category
from ..host.chain import chain_loss
from ..host.encoders import Encoder
from ..networks.labeller import Classifier
from .schema import EARLIER, GUIDANCE, MODEL_VAE, EncoderSocket, schema, soft_inputs

ITERATIONS = 90


class ClassifierGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Steer to or from a class (FlowChef)",
            "Steers the picture until a classifier sees the class that you name, or no longer does.",
            [
                MODEL_VAE,
                EncoderSocket.Input("encoder", tooltip="An image classifier."),
                io.String.Input(
                    "class_name", tooltip="One of the classifier's classes, or several with commas between."
                ),
                io.Combo.Input("direction", ["towards", "away"], tooltip="Whether the class is wanted."),
                *soft_inputs(ITERATIONS, "The part of the picture that is classified and changed."),
                EARLIER,
            ],
            [GUIDANCE],
            aliases=["classifier guidance", "class", "imagenet"],
        )

    @classmethod
    def execute(
        cls, encoder: Encoder, class_name: str, direction: str, iterations: int = ITERATIONS, **soft: Any
    ) -> io.NodeOutput:
        network = encoder.as_kind(Classifier)
        classes = network.find(class_name)
        if len(classes) == len(network.labels):
            raise ValueError("class_name names every class of this classifier, so there is nothing to steer between.")
        return io.NodeOutput(
            chain_loss(Category(network, classes, direction == "away"), (network,), iterations=iterations, **soft)
        )

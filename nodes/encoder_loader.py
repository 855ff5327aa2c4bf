from comfy_api.latest import io

from ..host.encoders import Encoder, installed, locate
from .schema import EncoderSocket, schema


class FlowChefEncoderLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Load a judging network (FlowChef)",
            "Loads a face recogniser, DINOv2, a classifier or a segmenter from models/flowchef.",
            [io.Combo.Input("name", list(installed()), tooltip="A file or Hugging Face folder in models/flowchef.")],
            [
                EncoderSocket.Output(
                    display_name="encoder", tooltip="For the face, object, style, class or layout node."
                )
            ],
            aliases=["sface", "arcface", "dinov2", "encoder"],
        )

    @classmethod
    def validate_inputs(cls, name: str | None) -> bool | str:
        """In place of the host's check, whose message would not say where to get the file."""
        try:
            return name is None or bool(locate(name))  # a linked input is None here
        except ValueError as error:
            return str(error)

    @classmethod
    def execute(cls, name: str) -> io.NodeOutput:
        return io.NodeOutput(Encoder.load(name))

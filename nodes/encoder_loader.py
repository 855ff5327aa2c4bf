from comfy_api.latest import io

from ..host.encoders import Encoder
from ..host.installed import complete, fingerprint, installed, lacking, locate
from ..networks.catalogue import CATALOGUE
from .schema import EncoderSocket, schema


class FlowChefEncoderLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            cls,
            "Load a judging network (FlowChef)",
            "Loads a face recogniser, DINOv2, a classifier or a segmenter from models/flowchef.",
            [
                io.Combo.Input(
                    "name",
                    list(installed() | CATALOGUE),
                    tooltip="A file or Hugging Face folder in models/flowchef, or one that can be downloaded.",
                ),
                io.Boolean.Input(
                    "download", default=False, optional=True, tooltip="Fetch it from its makers if it is not installed."
                ),
            ],
            [
                EncoderSocket.Output(
                    display_name="encoder", tooltip="For the face, object, style, class or layout node."
                )
            ],
            aliases=["sface", "arcface", "dinov2", "encoder"],
        )

    @classmethod
    def validate_inputs(cls, name: str | None, download: bool | None = False) -> bool | str:
        """In place of the host's check, whose message would not say where to get the file. A linked input is None."""
        try:
            return name is None or bool((download is not False and lacking(name)) or locate(name))
        except ValueError as error:
            return str(error)

    @classmethod
    def fingerprint_inputs(cls, name: str | None, download: bool = False) -> str:
        return fingerprint(name or "")

    @classmethod
    def execute(cls, name: str, download: bool = False) -> io.NodeOutput:
        if download:
            complete(name)
        return io.NodeOutput(Encoder.load(name))

"""What the nodes' schemas share."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io

GuidanceSocket = io.Custom("FLOWCHEF_GUIDANCE")


def schema(
    node: type, name: str, description: str, inputs: list[Any], outputs: list[Any], aliases: Sequence[str] = ()
) -> io.Schema:
    result = io.Schema(node.__name__, name, "FlowChef", inputs, outputs, description=description)
    result.search_aliases = list(aliases)  # not an argument, since ComfyUI 0.3.75 has no such field
    return result

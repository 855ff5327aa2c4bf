"""The small bundled model, its training, and the demo that runs it.

The demo's server loads this folder as a pack of its own, so its prompt node never reaches a user's node list.
"""

from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).resolve().parent
PICTURES = HERE / "pictures"
MODEL = HERE / "models" / "flowchef_demo.safetensors"
VAE = HERE / "models" / "flowchef_demo_vae.safetensors"
CLASSES = ["daisy", "dandelion", "rose", "sunflower", "tulip", "face"]
SIZE = 128


class FlowChefDemoPrompt:
    """Stands in for a text encoder: the demo model knows six subjects and the empty prompt."""

    RETURN_TYPES, FUNCTION, CATEGORY = ("CONDITIONING",), "encode", "FlowChef demo"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"subject": ([*CLASSES, ""],)}}

    def encode(self, subject: str) -> tuple[list[Any]]:
        label = torch.tensor([[float(name == subject) for name in CLASSES]])
        return ([[label[None], {"pooled_output": label}]],)


NODE_CLASS_MAPPINGS = {"FlowChefDemoPrompt": FlowChefDemoPrompt}
WEB_DIRECTORY = "./web"

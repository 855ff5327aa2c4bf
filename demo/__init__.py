"""The small bundled model, its training, and the demo that runs it.

The demo's server loads this folder as a pack of its own, so its nodes never reach a user's node list.
"""

from pathlib import Path

from .stand_in import CLASSES, MODEL_FILE, VAE_FILE, FlowChefDemoModel, FlowChefDemoPrompt

__all__ = ["CLASSES"]

HERE = Path(__file__).resolve().parent
PICTURES = HERE / "pictures"
MODEL, VAE = HERE / "models" / MODEL_FILE, HERE / "models" / VAE_FILE
NO_LORA = "empty.safetensors"
SIZE = 128

NODE_CLASS_MAPPINGS = {kind.__name__: kind for kind in (FlowChefDemoModel, FlowChefDemoPrompt)}
WEB_DIRECTORY = "./web"

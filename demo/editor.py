"""Makes an installed server the demo's: its templates run as they open, and the user's files outlast it."""

import shutil
from pathlib import Path

from PIL import Image, ImageDraw

from . import PICTURES
from .server import PACK
from .templates import MASKED, move_to_demo


def prepare(base: Path, kept: Path) -> list[str]:
    """Returns the server's options. Uploads, results and workflows go to `kept`."""
    templates = base / "custom_nodes" / PACK / "example_workflows"
    move_to_demo(templates)
    shutil.copy(min(templates.glob("*.json")), base / "custom_nodes" / "flowchef_demo" / "web" / "workflow.json")
    options = ["--cpu", "--preview-method", "latent2rgb"]
    for name in ("input", "output", "user"):
        (kept / name).mkdir(parents=True, exist_ok=True)
        options += [f"--{name}-directory", str(kept / name)]
    with Image.open(PICTURES / "face_03.png") as face:
        face.save(kept / "input" / "example.png")
        face.putalpha(255)
        alpha = face.getchannel("A")
        ImageDraw.Draw(alpha).ellipse((42, 66, 86, 104), 0)
        face.putalpha(alpha)
        face.save(kept / "input" / MASKED)
    return options

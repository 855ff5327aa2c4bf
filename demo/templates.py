"""The pack's templates, moved onto a small model. Every node and every wire stays."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import CLASSES, NO_LORA, SIZE

Workflow = dict[str, Any]
LOADERS = {"UNETLoader", "CLIPLoader", "DualCLIPLoader", "VAELoader", "DiffusersLoader"}
LOADERS |= {"CheckpointLoaderSimple", "ImageOnlyCheckpointLoader"}
SOCKETS = ["MODEL", "CLIP", "VAE", "CLIP_VISION"]
MASKED = "masked.png"
NEED_OTHER_MODELS = {"LoadVideo", "ImageOnlyCheckpointLoader"}
NOTE = f"### The demo model draws {SIZE} pixels, and knows these words: {', '.join(CLASSES)}.\n\n"


def with_weights(workflow: Workflow, kind: str = "FlowChefDemoModel", values: Sequence[str] = ()) -> None:
    """Each loader becomes a node of that kind, whose outputs are in the order of `SOCKETS`."""
    for node in workflow["nodes"]:
        if node["type"] == "LoraLoaderModelOnly":
            node["widgets_values"][0], node["properties"] = NO_LORA, {}
        elif node["type"] in LOADERS:
            links = {each["type"]: each["links"] for each in node["outputs"]}
            sockets = SOCKETS[: 3 + ("CLIP_VISION" in links)]
            outputs = [{"name": socket, "type": socket, "links": links.get(socket)} for socket in sockets]
            node.update(type=kind, outputs=outputs, widgets_values=[*values], properties={})
            for link in (link for link in workflow["links"] if link[1] == node["id"]):
                link[2] = SOCKETS.index(link[5])


def at_size(workflow: Workflow, side: int) -> None:
    """Sets the widgets that state the size at which the model works."""
    area, both = max(0.01, round(side**2 / 2**20, 2)), {0: side, 1: side}
    places: Mapping[str, Mapping[int, float]] = {
        "EmptySD3LatentImage": both,
        "StableZero123_Conditioning_Batched": both,
        "ImageScale": {1: side, 2: side},
        "ImageScaleToTotalPixels": {1: area},
        "ImagePadForOutpaint": {0: side // 4, 2: side // 4},
        "DegradationLoss": {7: area},
        "MaskedEditGuidance": {3: area},
    }
    for node in workflow["nodes"]:
        own = places.get(node["type"], {})
        if own:
            node["widgets_values"] = [own.get(place, value) for place, value in enumerate(node["widgets_values"])]


def for_demo(workflow: Workflow) -> None:
    with_weights(workflow)
    at_size(workflow, SIZE)
    is_edit = any(node["type"] == "MaskedEditGuidance" for node in workflow["nodes"])
    for node in workflow["nodes"]:
        title, values = node.get("title", ""), node.get("widgets_values")
        if node["type"] == "MarkdownNote":
            node["title"], values[0] = "How to use", NOTE + values[0]
        elif node["type"] == "LoadImage" and "paint" in title:
            values[0] = MASKED
        elif "TextEncode" in node["type"] and not title.startswith("Negative"):
            values[0] = "a sunflower" if is_edit and title.startswith("Prompt") else "a face"


def move_to_demo(folder: Path) -> None:
    """Rewrites a copy of the templates, and removes those for video and for Zero123."""
    for path in folder.glob("*.json"):
        workflow = json.loads(path.read_bytes())
        if NEED_OTHER_MODELS & {node["type"] for node in workflow["nodes"]}:
            path.unlink()
        else:
            for_demo(workflow)
            path.write_text(json.dumps(workflow), encoding="utf-8")

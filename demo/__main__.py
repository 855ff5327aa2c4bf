"""Restores five damaged photographs through a real ComfyUI server, and writes a before-and-after sheet."""

import argparse
import tempfile
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from ..cost_functions.restore.operators import Operator, blur_kernel
from . import HERE, PICTURES, SIZE
from .editor import prepare
from .server import install, serve
from .sheet import contact_sheet
from .workflow import restoration, save_input

SHEET = HERE.parent / "output" / "demo.png"
KEPT = SHEET.with_suffix("")
JOBS: list[tuple[str, tuple[slice, slice] | None, dict[str, Any]]] = [
    ("face_03", (slice(68, 104), slice(44, 84)), {}),
    ("rose_02", (slice(0, SIZE), slice(92, SIZE)), {}),
    ("face_01", None, {"scale": 4}),
    ("daisy_02", None, {"blur_sigma": 2.5}),
    ("face_02", None, {"greyscale": True}),
]


def damage(picture: Tensor, hole: tuple[slice, slice] | None, settings: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
    kernel = blur_kernel(settings.get("blur_sigma", 0), None)
    damaged = Operator(settings.get("scale", 1), kernel, settings.get("greyscale", False))(picture).clamp(0, 1)
    if hole is None:
        return damaged, None
    mask = torch.zeros(SIZE, SIZE)
    mask[hole] = 1
    return damaged.masked_fill(mask > 0, 0.5), mask


def main() -> None:
    parser = argparse.ArgumentParser("dev.py demo", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="then leave the editor open on the Inpaint template")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="flowchef-", ignore_cleanup_errors=True) as folder:
        base = Path(folder)
        install(base)
        options = prepare(base, KEPT)
        rows: dict[str, list[Tensor]] = {"before": [], "after": [], "original": []}
        workflows = []
        for name, hole, settings in JOBS:
            original = pil_to_tensor(Image.open(PICTURES / f"{name}.png"))[None] / 255
            damaged, mask = damage(original, hole, settings)
            file = save_input(KEPT / "input" / f"{name}.png", damaged, mask)
            workflows.append(restoration(file, name.partition("_")[0], steps=12, **settings))
            rows["before"].append(damaged)
            rows["original"].append(original)
        print("Starting ComfyUI", flush=True)
        with serve(base, *options) as server:
            rows["after"] = [server.run(workflow)["result"] for workflow in workflows]
            SHEET.parent.mkdir(exist_ok=True)
            contact_sheet(rows, SHEET)
            print(f"Inpainted, outpainted, upscaled, deblurred and colourised: {SHEET}", flush=True)
            if args.serve:
                server.request("/settings", {"Comfy.TutorialCompleted": True})
                print(f"The editor is at {server.url}. Ctrl+C stops it. What you save is kept in {KEPT}.", flush=True)
                webbrowser.open(server.url)
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(60)


if __name__ == "__main__":
    main()

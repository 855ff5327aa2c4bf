"""Pictures with real damage, through the real server with nothing tuned; and the time that the Restore node takes."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor

from ..demo.server import install, serve
from ..demo.sheet import contact_sheet
from ..demo.workflow import node, restoration
from ..host.images import to_image
from ..nodes import DegradationLoss
from . import report
from .damage import KINDS
from .trials import Bench


def pictures(bench: Bench, args: argparse.Namespace) -> None:
    """There is no truth to score against, so the result is a sheet for each picture, and what was measured."""
    if not args.damaged:
        raise SystemExit("This suite needs --damaged.")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        install(base := Path(folder))
        shutil.copytree(args.damaged, base / "input", dirs_exist_ok=True)
        if args.pack:
            shutil.copytree(args.pack[0], base / "custom_nodes" / "model_pack")
        with serve(base, "--cpu") as server:
            for path in sorted(args.damaged.iterdir()):
                sheet = {"input": [pil_to_tensor(Image.open(path).convert("RGB"))[None]]}
                for scale in args.scales:
                    workflow = restoration(path.name, args.scene_prompt, scale=scale, blur_sigma=-1.0)
                    if args.pack:
                        workflow["model"] = node(args.pack[1])
                        for name in ("restore", "decode"):
                            workflow[name]["inputs"]["vae"] = ["model", 1]
                        for name in ("positive", "negative"):
                            workflow[name]["class_type"] = args.pack[2]
                    workflow["check"] = node("FlowChefReport", **workflow["decode"]["inputs"])
                    workflow["text"] = node("PreviewAny", source=["check", 1])
                    job = server.queue(workflow)
                    sheet[f"{scale}x"] = [server.wait(job)["result"]]
                    rows.append(
                        {"picture": path.name, "scale": scale, "report": server.outputs(job)["text"]["text"][0]}
                    )
                    print(report.line(rows[-1]), flush=True)
                contact_sheet(sheet, args.out / f"real_{path.stem}.png")
    report.table(rows, args.out / "real.md")


def seconds(bench: Bench, args: argparse.Namespace) -> None:
    """For each megapixel of the result. The VAE's encoding, which any workflow pays for, is left out."""
    rows, tiles = [], torch.cat([each.pixels for each in bench.rig.report], 3)
    for height, width in ((1000, 1000), (3000, 4000)):
        truth = torch.cat([tiles.roll(row, 3) for row in range(0, height, args.size)], 2).repeat(1, 1, 1, 4)
        row: dict[str, object] = {"size": f"{width} x {height}"}
        for kind in ("gaussian", "shake", "grain", "soft-small"):
            image, times = to_image(KINDS[kind](truth[..., :height, :width], 0)).contiguous(), []
            for _ in range(2):
                with mock.patch.object(bench.rig.vae, "encode", return_value=torch.zeros(1, 1, 1, 1)):
                    start = time.perf_counter()
                    DegradationLoss.execute(bench.rig.vae, image, KINDS[kind].scale, -1.0, False, 1.0)
                    times.append(time.perf_counter() - start)
            row[kind] = min(times) / (height * width / 1e6)
        rows.append(row)
        print(report.line(row), flush=True)
    report.table(rows, args.out / "node_seconds.md")

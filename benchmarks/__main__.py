"""Measures FlowChef through the real host. docs/benchmarks.md explains each suite."""

import argparse
from collections.abc import Callable
from pathlib import Path

import comfy.utils
import torch

from ..scripts.bootstrap import ROOT
from . import (
    edit,
    estimate,
    gaussian,
    hold,
    identity,
    interfaces,
    large,
    photographs,
    production,
    real,
    restore,
    rig,
    samplers,
    steer,
)
from .metrics import Lpips
from .multiview import suite as multiview
from .trials import Bench

SUITES: dict[str, Callable[[Bench, argparse.Namespace], None]] = {"restore": restore.run, "samplers": samplers.run}
SUITES |= {"interfaces": interfaces.run, "production": production.run}
SUITES |= {"estimate": estimate.run, "estimate-faces": estimate.faces}
SUITES |= {
    "gaussian": gaussian.run,
    "photographs": photographs.run,
    "real": real.pictures,
    "node-seconds": real.seconds,
}
SUITES |= {"edit": edit.run, "hold": hold.run, "hold-edits": hold.retouches}
SUITES |= {"faces": identity.faces, "tilted-faces": identity.tilted, "swapped-faces": identity.swapped}
SUITES |= {"small-faces": identity.small, "characters": identity.characters, "objects": identity.objects}
SUITES |= {"style": steer.style, "class": steer.category, "layout": steer.layout}
SUITES |= {"large-holes": large.holes, "large-tiles": large.tiles, "large-costs": large.costs}
SUITES |= {"multiview": multiview.exact, "multiview-trained": multiview.trained}


def main() -> None:
    parser = argparse.ArgumentParser("dev.py bench", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=list(SUITES), default="restore")
    parser.add_argument("--count", type=int, default=8, help="pictures to report on")
    parser.add_argument("--seeds", type=int, default=2, help="per picture; energy and spread need two")
    parser.add_argument("--lpips", type=Path, help="LPIPS weights; without them, 1 - SSIM stands in")
    parser.add_argument("--flowers", type=Path, help="a zip file with a folder of photographs for each flower")
    parser.add_argument("--recogniser", type=Path, help="an SFace or ArcFace file, with yunet_final.pth beside it")
    parser.add_argument("--judge", type=Path, help="a Python file whose likeness(a, b) compares batches of faces")
    parser.add_argument("--out", type=Path, help="default: output/bench/MODEL")
    parser.add_argument("--resume", action="store_true", help="keep rivals' runs in the output folder, and reuse them")
    rig.add_arguments(parser)
    restore.add_arguments(parser)
    photographs.add_arguments(parser)
    args = parser.parse_args()
    comfy.utils.set_progress_bar_enabled(False)
    # Not inference mode: rivals then get plain autograd, at its full speed.
    with torch.no_grad():
        loaded = rig.load(args)
        args.out = args.out or ROOT / "output" / "bench" / loaded.name
        saved = args.out / "rivals" if args.resume else None
        (saved or args.out).mkdir(parents=True, exist_ok=True)
        SUITES[args.suite](Bench(loaded, args.lpips and Lpips(args.lpips), saved), args)
    print(f"Results are in {args.out}")


if __name__ == "__main__":
    main()

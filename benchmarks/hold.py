"""Drift in untouched areas, and the share of the intended change that survives, over one edit and over five."""

import argparse
import math
import random
from collections.abc import Callable
from functools import partial

import torch
from nodes import common_ksampler
from PIL import Image
from torch import Tensor
from torchvision.utils import make_grid

from ..cost_functions.masks import grow
from ..cost_functions.resample import blur, centred
from ..demo.sheet import contact_sheet
from ..host.codec import decode_frames, encode_stills
from ..host.images import to_image, to_picture
from ..nodes import FlowChefApply, FlowChefDecode, SourceHoldGuidance
from . import report
from .drifting import DriftingEdit
from .meters import metered
from .retouches import RETOUCHES
from .rig import Rig, spread, to_pixels
from .trials import Bench

STEPS, EDITS = 4, 5


def edited(
    rig: Rig,
    picture: Tensor,
    edit: DriftingEdit,
    hold: bool = False,
    exact: bool = False,
    masked: bool = False,
    intended: Tensor | None = None,
) -> Tensor:
    model = edit.editor(rig, edit.intended(picture) if intended is None else intended)
    latent = {"samples": encode_stills(rig.vae, picture)}
    mask = grow(edit.region, 2) if masked else None
    (guidance,) = SourceHoldGuidance.execute(rig.vae, to_image(picture), float(hold), mask=mask).args
    model = FlowChefApply.execute(model, guidance)[0]
    (result,) = common_ksampler(model, 0, STEPS, 1.0, "euler", "simple", rig.encode(""), rig.encode(""), latent)
    if exact:
        return to_picture(FlowChefDecode.execute(result, rig.vae, guidance)[0])
    return decode_frames(rig.vae, result["samples"])


def colour_matched(rig: Rig, picture: Tensor, edit: DriftingEdit) -> Tensor:
    """Means and deviations are matched, on the pixels that are known to be untouched."""
    result, outside = edited(rig, picture, edit), edit.region[0, 0] == 0
    (deviation, mean), (wanted, centre) = (torch.std_mean(each[0, :, outside], 1) for each in (result, picture))
    return ((to_image(result) - mean) * wanted / deviation + centre).clamp(0, 1).movedim(-1, 1)


def round_trip(rig: Rig, picture: Tensor, edit: DriftingEdit) -> Tensor:
    return decode_frames(rig.vae, encode_stills(rig.vae, edit.intended(picture)))


METHODS: dict[str, Callable[[Rig, Tensor, DriftingEdit], Tensor]] = {
    "the VAE alone, with no drift": round_trip,
    "unsteered": edited,
    "colour match": colour_matched,
    "held, stock decode": partial(edited, hold=True),
    "held, exact decode": partial(edited, hold=True, exact=True),
    "held with a mask, stock decode": partial(edited, hold=True, masked=True),
}


def scores(result: Tensor, ideal: Tensor, source: Tensor, touched: Tensor) -> dict[str, float]:
    """Drift is the RMS error in 8-bit levels. Survival is the result's change projected on the intended one."""
    outside, intended = 1 - grow(touched, 2), ideal - source
    drift = (((result - source).square() * outside).mean() / outside.mean()).sqrt()
    return {
        "drift": 255 * float(drift),
        "survives": float(((result - source) * intended).sum() / intended.square().sum()),
    }


def run(bench: Bench, args: argparse.Namespace) -> None:
    pictures, rows = [each.pixels for each in spread(bench.rig.report, args.count)], []
    sheet = {"source": pictures, "intended": []}
    for name, method in METHODS.items():
        runs, sheet[name], sheet["intended"] = [], [], []
        for place, source in enumerate(pictures):
            result, ideal, touched = source, source, torch.zeros_like(source[:, :1])
            figures: dict[str, float] = {}
            for turn in range(1, EDITS + 1):
                edit = DriftingEdit.draw(EDITS * place + turn, *source.shape[-2:])
                with metered() as cost:
                    result = method(bench.rig, result, edit)
                ideal, touched = edit.intended(ideal), touched.maximum(edit.region)
                if turn in (1, EDITS):
                    figures |= {
                        f"{key} after {turn}": value for key, value in scores(result, ideal, source, touched).items()
                    }
            runs.append(figures | {"seconds": cost["seconds"]})
            sheet[name].append(result)
            sheet["intended"].append(ideal)
        rows.append(report.row({"method": name}, runs))
    report.table(rows, args.out / "hold.md")
    contact_sheet(sheet, args.out / "hold.png")


def retouched(rig: Rig, name: str, photo: Tensor, seed: int) -> tuple[dict[str, float], list[Tensor]]:
    """What survives is a share of what the editor drew, with its drift undone exactly."""
    (source, ideal), edit = RETOUCHES[name](photo), DriftingEdit.draw(seed, *photo.shape[-2:])
    plain, held = (edited(rig, source, edit, hold, hold, intended=ideal) for hold in (False, True))
    touched = ((ideal - source).abs().amax(1, keepdim=True) > 0.01).float()
    before, drawn, after = (scores(each, ideal, source, touched) for each in (plain, edit.undrifted(plain), held))
    # An edit that touches all of the picture leaves only the distance from what it should be.
    errors = [float((each - ideal).square().mean().sqrt()) for each in (plain, held)]
    drift = after["drift"] / before["drift"] if grow(touched, 2).mean() < 0.9 else errors[1] / errors[0]
    survives = after["survives"] / drawn["survives"]
    if name == "sharpen":  # a VAE draws fine detail anew, so its strength counts and not its place
        soft, wanted, kept = (float((each - blur(each, 1.5)).std()) for each in (source, edit.undrifted(plain), held))
        survives = (kept - soft) / (wanted - soft)
    return {"survives": survives, "drift left": drift}, [source, ideal, held]


def retouches(bench: Bench, args: argparse.Namespace) -> None:
    """On mosaics of the scenes, so that a picture of any size is sharp."""
    tiles = [to_pixels(Image.open(path), 512) for path in sorted(args.scenes.iterdir())]
    rows, across = [], math.ceil(args.crop / 512)
    for name in args.methods or RETOUCHES:
        runs = []
        for seed in range(args.count):
            chosen = torch.cat(random.Random(seed).sample(tiles, across**2))
            photo = centred(make_grid(chosen, across, 0)[None], (args.crop, args.crop))
            figures, pictures = retouched(bench.rig, name, photo, seed)
            contact_sheet({"source, intended, held": pictures}, args.out / f"hold-{name}.png")
            runs.append(figures)
        rows.append(report.row({"edit": name}, runs))
        report.table(rows, args.out / "hold-edits.md")

"""Faces and objects against RectifID as published, judged by networks that do not steer."""

import argparse
import runpy
from dataclasses import replace
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from ..cost_functions.resample import resize
from ..host.codec import encode_stills
from ..host.images import to_image
from ..nodes import AnchoredIDGuidance, DegradationLoss
from . import guides, judges
from .contest import UNSTEERED, Case, Way, hold
from .rig import spread
from .tasks import disc_mask
from .trials import Bench

WHOLE = slice(None)
OURS = [Way("FlowChef, default"), Way("FlowChef, single pass", 20, {"iterations": 0}), Way("FlowChef, 4 steps", 4)]


def _rectifid(rate: float) -> list[Way]:
    return [Way(f"RectifID, {count} iterations", 4, {"iterations": count}, rate) for count in (20, 100)]


def faces(bench: Bench, args: argparse.Namespace) -> None:
    if not (args.recogniser and args.judge):
        raise SystemExit("This suite needs --recogniser and --judge.")
    rig, encoder, likeness = bench.rig, guides.load(args.recogniser), runpy.run_path(args.judge)["likeness"]
    people = [each.pixels for each in spread([each for each in rig.report if each.prompt == "face"], args.count)]

    def case(person: Tensor, part: slice = WHOLE) -> Case:
        guide = partial(AnchoredIDGuidance.execute, encoder=encoder, reference=to_image(person))
        return Case(
            "face", person, guide, lambda result: {"likeness": float(likeness(result[..., part, part], person))}
        )

    hold("faces", rig, [case(person) for person in people * args.seeds], [UNSTEERED, *OURS, *_rectifid(1)], args)

    stacked, small, hole = [], [], disc_mask(args.size, 0.72, 0.1)
    for person, other in zip(people, [*people[1:], people[0]], strict=True):
        inpaint, latent = DegradationLoss.execute(rig.vae, to_image(other), 1, 0, False, 1, mask=hole).args
        stacked.append(replace(case(person), guide=partial(case(person).guide, guidance=inpaint), latent=latent))
        # Neither trained model draws a small face by itself, so one is set in a frame, and redrawn from high noise.
        frame = F.pad(resize(other, [7 * args.size // 8] * 2), (args.size // 2, 5 * args.size // 8) * 2, value=0.7)
        latent, part = {"samples": encode_stills(rig.vae, frame)}, slice(args.size // 2, 11 * args.size // 8)
        small.append(replace(case(person, part), latent=latent, denoise=0.5))
    hold("face in a hole", rig, stacked, [UNSTEERED, OURS[0]], args)
    hold("small face", rig, small, [UNSTEERED, OURS[0]], args)


def objects(bench: Bench, args: argparse.Namespace) -> None:
    encoder = guides.load(guides.download(judges.DINO))

    def judge(reference: Tensor, result: Tensor) -> dict[str, float]:
        return {"likeness": float(judges.appearance(result)[0] @ judges.appearance(reference)[0])}

    cases = [
        Case(
            each.prompt,
            each.pixels,
            partial(AnchoredIDGuidance.execute, encoder=encoder, reference=to_image(each.pixels)),
            partial(judge, each.pixels),
        )
        for each in spread([each for each in bench.rig.report if each.prompt != "face"], args.count) * args.seeds
    ]
    hold("objects", bench.rig, cases, [UNSTEERED, *OURS, *_rectifid(2)], args)

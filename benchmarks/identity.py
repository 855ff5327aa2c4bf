"""Faces and objects against RectifID, judged by networks that do not steer."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import InterpolationMode, rotate

from ..cost_functions.resample import resize
from ..host.codec import encode_stills
from ..host.images import to_image
from ..nodes import AnchoredIDGuidance, DegradationLoss
from . import face_judge, guides, judges
from .contest import DEFAULT, UNSTEERED, Case, Contest, Way
from .rig import Picture, spread
from .tasks import disc_mask
from .trials import Bench


def _rectifid(rate: float) -> Way:
    return Way("RectifID", 4, {"iterations": 100}, rate)


class _People:
    def __init__(self, bench: Bench, args: argparse.Namespace) -> None:
        if not (args.recogniser and args.judge):
            raise SystemExit("This suite needs --recogniser and --judge.")
        self.encoder, self.likeness = guides.load(args.recogniser), face_judge.load(args.judge)
        self.all, self.contest = self.among(bench.rig.report, args.count) * args.seeds, Contest(bench.rig, args)
        self.pairs = list(zip(self.all, [*self.all[1:], self.all[0]], strict=True))

    @staticmethod
    def among(pictures: Sequence[Picture], count: int) -> list[Tensor]:
        return [each.pixels for each in spread([each for each in pictures if each.prompt == "face"], count)]

    def case(self, person: Tensor, **inputs: Any) -> Case:
        inputs.setdefault("reference", to_image(person))
        guide = partial(AnchoredIDGuidance.execute, encoder=self.encoder, **inputs)
        return Case("face", person, guide, lambda result: {"likeness": self.likeness(result, person)})


def faces(bench: Bench, args: argparse.Namespace) -> None:
    people = _People(bench, args)
    tuning = [*map(people.case, people.among(bench.rig.tuning, args.tuning_count))]
    people.contest.hold("faces", [*map(people.case, people.all)], [UNSTEERED, DEFAULT, _rectifid(1)], tuning)


def tilted(bench: Bench, args: argparse.Namespace) -> None:
    people = _People(bench, args)
    for degrees in (0, 50, 90):
        turn = partial(rotate, angle=degrees, interpolation=InterpolationMode.BILINEAR, expand=True, fill=0.5)
        cases = [people.case(each, reference=to_image(turn(each))) for each in people.all]
        people.contest.hold(f"reference turned by {degrees}", cases, [DEFAULT])


def swapped(bench: Bench, args: argparse.Namespace) -> None:
    people, cases, hole = _People(bench, args), [], disc_mask(args.size, 0.72, 0.1)
    for person, other in people.pairs:
        inpaint, latent = DegradationLoss.execute(bench.rig.vae, to_image(other), 1, 0, False, 1, mask=hole).args
        cases.append(replace(people.case(person, guidance=inpaint), latent=latent))
    people.contest.hold("face in a hole", cases, [UNSTEERED, DEFAULT])


def small(bench: Bench, args: argparse.Namespace) -> None:
    """No trained model here draws a small face by itself, so one is set in a frame, and redrawn from high noise."""
    people, cases, size = _People(bench, args), [], args.size
    for person, other in people.pairs:
        frame = F.pad(resize(other, [7 * size // 8] * 2), (size // 2, 5 * size // 8) * 2, value=0.7)
        latent, part = {"samples": encode_stills(bench.rig.vae, frame)}, slice(size // 2, 11 * size // 8)
        cases.append(replace(people.case(person), latent=latent, denoise=0.5, part=part))
    people.contest.hold("small face", cases, [UNSTEERED, DEFAULT])


def _appearance(reference: Tensor, result: Tensor) -> float:
    return float(judges.appearance(result)[0] @ judges.appearance(reference)[0])


def characters(bench: Bench, args: argparse.Namespace) -> None:
    people, dino = _People(bench, args), guides.load(guides.download(judges.DINO))

    def case(person: Tensor, is_whole: bool) -> Case:
        subject = AnchoredIDGuidance.execute(dino, to_image(person), vae=bench.rig.vae, strength=float(is_whole))[0]
        face = people.case(person, guidance=subject)
        return replace(face, judge=lambda result: face.judge(result) | {"appearance": _appearance(person, result)})

    for title, is_whole in (("a face alone", False), ("a face and a subject", True)):
        people.contest.hold(title, [case(person, is_whole) for person in people.all], [DEFAULT])


def objects(bench: Bench, args: argparse.Namespace) -> None:
    encoder = guides.load(guides.download(judges.DINO))

    def case(each: Picture) -> Case:
        guide = partial(AnchoredIDGuidance.execute, encoder=encoder, reference=to_image(each.pixels))
        return Case(each.prompt, each.pixels, guide, lambda result: {"likeness": _appearance(each.pixels, result)})

    def cases(pictures: Sequence[Picture], count: int) -> list[Case]:
        return [*map(case, spread([each for each in pictures if each.prompt != "face"], count))]

    reported, tuning = cases(bench.rig.report, args.count) * args.seeds, cases(bench.rig.tuning, args.tuning_count)
    Contest(bench.rig, args).hold("objects", reported, [UNSTEERED, DEFAULT, _rectifid(2)], tuning)

"""Runs soft goals several ways on the same cases, and writes the table and the contact sheet."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..demo.sheet import contact_sheet
from ..host.images import to_picture
from ..nodes import FlowChefDecode, FlowChefPaperSettings
from . import report
from .meters import metered
from .methods import Job, ours
from .metrics import detail
from .rig import Rig


@dataclass(frozen=True)
class Way:
    name: str
    steps: int = 12
    inputs: dict[str, Any] = field(default_factory=dict)
    """Of the guidance node."""
    published_rate: float | None = None


@dataclass(frozen=True)
class Case:
    prompt: str
    shown: Tensor
    """What heads its column on the contact sheet."""
    guide: Callable[..., Any]
    """The guidance node, waiting for its `strength` and the way's inputs."""
    judge: Callable[[Tensor], dict[str, float]]
    latent: dict[str, Tensor] | None = None
    denoise: float = 1.0


UNSTEERED = Way("unsteered", inputs={"strength": 0.0})


def hold(title: str, rig: Rig, cases: Sequence[Case], ways: Sequence[Way], args: argparse.Namespace) -> None:
    """The first way is the unsteered one. Change is the mean difference from it, and detail a ratio to its own."""
    side = args.size // rig.vae.spacial_compression_encode()
    empty = {"samples": torch.zeros(1, rig.vae.latent_channels, *[1] * (rig.vae.latent_dim - 2), side, side)}
    sheet, rows, everywhere = {"wanted": [case.shown for case in cases]}, [], torch.ones(())
    for way in [ways[0], *(way for way in ways[1:] if not args.methods or way.name.partition(",")[0] in args.methods)]:
        runs, sheet[way.name] = [], []
        for seed, case in enumerate(cases):
            with metered() as cost:
                (guidance,) = case.guide(vae=rig.vae, **{"strength": 1.0} | way.inputs).args
                if way.published_rate:
                    settings = "custom", way.published_rate, "Adam", 1e3, 1, 10000, "auto", False
                    (guidance,) = FlowChefPaperSettings.execute(guidance, *settings).args
                samples = ours(
                    Job(rig, case.prompt, seed, guidance, case.latent or empty, denoise=case.denoise), way.steps
                )
                result = to_picture(FlowChefDecode.execute({"samples": samples}, rig.vae, guidance)[0])
            sheet[way.name].append(result)
            plain = sheet[ways[0].name][seed]
            looks = {
                "change": float((result - plain).abs().mean()),
                "detail": float(detail(result, everywhere) / detail(plain, everywhere)),
            }
            runs.append(case.judge(result) | looks | {key: cost[key] for key in ("calls", "seconds")})
        rows.append(report.row({"task": title, "method": way.name}, runs))
    report.table(rows, args.out / f"{title}.md")
    contact_sheet(sheet, args.out / f"{title}.png")

"""Runs soft goals several ways on the same cases, and writes the table and the contact sheet."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..demo.sheet import contact_sheet
from ..host.codec import decode_frames
from ..host.guidance import Guidance
from ..host.images import to_picture
from ..nodes import FlowChefDecode, FlowChefPaperSettings
from . import judges, report
from .intervals import ratio
from .meters import metered
from .methods import Job, ours, unsteered
from .rig import Rig
from .tuning import Setting, Tuned, climb

OWN = 12  # of the model's pictures for each prompt, to measure oddness against


@dataclass(frozen=True)
class Way:
    name: str
    steps: int | None = None
    """None takes --steps."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """Of the guidance node."""
    published_rate: float | None = None
    """Where its tuning starts, if there are cases to tune on."""
    backpropagate: bool = False


@dataclass(frozen=True)
class Case:
    prompt: str
    shown: Tensor
    """What heads its column on the contact sheet."""
    guide: Callable[..., Any]
    """The guidance node, waiting for its `strength` and the way's inputs."""
    judge: Callable[[Tensor], dict[str, float]]
    """Rivals are tuned for the highest first figure."""
    latent: dict[str, Tensor] | None = None
    denoise: float = 1.0
    subject: str | None = None
    """The prompt whose pictures the result should look like, if it is not its own."""
    part: slice = field(default_factory=lambda: slice(None))
    """The rows and columns that are judged."""


UNSTEERED, DEFAULT = Way("unsteered", inputs={"strength": 0.0}), Way("FlowChef")


class Contest:
    def __init__(self, rig: Rig, args: argparse.Namespace) -> None:
        self.rig, self.args, self.own = rig, args, dict[str, Tensor]()
        side = args.size // rig.vae.spacial_compression_encode()
        self.empty = torch.zeros(1, rig.vae.latent_channels, *[1] * (rig.vae.latent_dim - 2), side, side)

    def hold(self, title: str, cases: Sequence[Case], ways: Sequence[Way], tuning: Sequence[Case] = ()) -> None:
        args, sheet, rows = self.args, {"wanted": [case.shown for case in cases]}, []
        for way in (way for way in ways if not args.methods or way.name.partition(",")[0] in args.methods):
            if way.published_rate and tuning:
                rate = Tuned(self.rig.name, args).get(title, way.name, partial(self._tune, way, tuning))["rate"]
                way = replace(way, name=f"{way.name}, rate {rate:g}", published_rate=rate)
            results, runs = zip(*(self._run(way, case, seed) for seed, case in enumerate(cases)), strict=True)
            sheet[way.name] = list(results)
            figures = {key: [run[key] for run in runs] for key in runs[0]}
            row = {key: fmean(each) if key in ("calls", "seconds") else ratio(each) for key, each in figures.items()}
            rows.append({"task": title, "method": way.name} | row)
            print(report.line(rows[-1]), flush=True)
            report.table(rows, args.out / f"{title}.md")
            contact_sheet(sheet, args.out / f"{title}.png")

    def _tune(self, way: Way, cases: Sequence[Case]) -> Setting:
        def badness(setting: Setting) -> float:
            runs = (
                self._run(replace(way, published_rate=setting["rate"]), case, 1000 + seed)
                for seed, case in enumerate(cases)
            )
            return -fmean(next(iter(figures.values())) for _, figures in runs)

        return climb({"rate": [(way.published_rate or 0) * 2.0**rung for rung in range(-6, 7)]}, badness)

    def _run(self, way: Way, case: Case, seed: int) -> tuple[Tensor, dict[str, float]]:
        rig = self.rig
        with metered() as cost:
            (guidance,) = case.guide(vae=rig.vae, **{"strength": 1.0} | way.inputs).args
            if way.published_rate:
                settings = "custom", way.published_rate, "Adam", 1e3, 1, 10000, "auto", way.backpropagate
                (guidance,) = FlowChefPaperSettings.execute(*settings, guidance).args
            job = Job(rig, case.prompt, seed, guidance, case.latent or {"samples": self.empty}, denoise=case.denoise)
            samples = ours(job, way.steps or self.args.steps[0])
            result = to_picture(FlowChefDecode.execute({"samples": samples}, rig.vae, guidance)[0])
        seen = result[..., case.part, case.part]
        figures = case.judge(seen) | {"oddness": self._oddness(seen, case.subject or case.prompt)}
        return result, figures | {key: cost[key] for key in ("calls", "seconds")}

    def _oddness(self, picture: Tensor, prompt: str) -> float:
        """The distance of its DINOv2 summary from the three nearest of the model's own pictures."""
        if prompt not in self.own:
            job = Job(self.rig, prompt, 2000, Guidance(), {"samples": torch.cat([self.empty] * OWN)})
            self.own[prompt] = judges.tokens(decode_frames(self.rig.vae, unsteered(job, self.args.steps[0])))[:, 0]
        return 1 - float((self.own[prompt] @ judges.tokens(picture)[0, 0]).topk(3).values.mean())

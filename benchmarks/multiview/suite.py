"""Turntables of eight views, on the exact denoiser of a set of solids and on a model that has learnt the family."""

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean, mode

import torch
import torch.nn.functional as F
from nodes import common_ksampler
from torch import Tensor

from ...cost_functions.multiview.goal import FINE, Multiview
from ...cost_functions.multiview.turntable import Turntable
from ...cost_functions.resample import shrink_to
from ...demo.sheet import contact_sheet
from ...demo.stand_in import narrowed
from ...host.images import to_picture
from ...nodes import FlowChefApply, FlowChefDecode, MultiviewGuidance
from ...steering.default import DefaultMethod
from ...steering.trajectory import Aim
from .. import report
from ..exact import MakeMethod, Pixels, sampled
from ..meters import metered
from ..trials import Bench
from ..tuning import Setting, Tuned, climb
from . import learnt, rfds
from .solids import ELEVATION, PAINTS, Solid

VIEWS, SOLIDS, TUNING_SEED = 8, 24, 1000
TURNTABLE, PIXELS = Turntable(ELEVATION, 360), Pixels(0.5)
GOAL, AZIMUTHS = Multiview(TURNTABLE), TURNTABLE.azimuths(VIEWS)


@cache
def truth(is_between: bool = False) -> Tensor:
    """For each view, each solid."""
    azimuths = TURNTABLE.between(VIEWS) if is_between else AZIMUTHS
    return torch.stack([Solid.drawn(seed).seen(azimuths.tolist(), FINE) for seed in range(SOLIDS)], 1)


@dataclass(frozen=True)
class Exact:
    """The denoiser of the set, for each view by itself. A prompt is a view's number."""

    sigma: float
    may_skip = False

    def __call__(self, x: Tensor, views: slice = slice(None)) -> Tensor:
        solids, s = PIXELS.encode(truth()[views]), self.sigma
        odds = (-(x[:, None] - (1 - s) * solids).square().sum((2, 3, 4)) / (2 * s**2)).softmax(1)
        return torch.einsum("vk,vkchw->vchw", odds, solids)

    def ask(self, *queries: tuple[Tensor, int]) -> list[Tensor]:
        return [self(x, slice(view, view + 1)) for x, view in queries]

    def at(self, sigma: float) -> Exact:
        return Exact(sigma)


def _psnr(a: Tensor, b: Tensor) -> float:
    return float(-10 * F.mse_loss(a, b).log10())


def exact_views(method: MakeMethod, strength: float, steps: int, seed: int, *others: Aim) -> Tensor:
    noise = torch.randn(VIEWS, 3, FINE, FINE, generator=torch.Generator().manual_seed(seed))
    aim = Aim(replace(GOAL, prompts=range(VIEWS)), noise, strength)
    return PIXELS.decode(sampled(method, [aim, *others], PIXELS, Exact, noise, steps, seed)).clamp(0, 1)


def nearest_solids(views: Tensor) -> list[int]:
    return (views[:, None] - truth()).square().sum((2, 3, 4)).argmin(1).tolist()


def exact_figures(views: Tensor) -> dict[str, float]:
    """Against the solid that most views show. Those between them are predicted by a fit to the views."""
    solid, between = mode(shown := nearest_solids(views)), GOAL.seen(views, TURNTABLE.between(VIEWS), FINE)
    figures = {"one object": float(len(set(shown)) == 1), "held-out PSNR": _psnr(between, truth(True)[:, solid])}
    return figures | {"off its solid": 255 * float(F.mse_loss(views, truth()[:, solid]).sqrt())}


def learnt_figures(views: Tensor) -> dict[str, float]:
    """A true solid shows three paints at most. The last view is predicted from the others."""
    pixels = F.avg_pool2d(views, 2).movedim(1, -1)
    shades = torch.linspace(0.55, 1, 10)[:, None, None] * PAINTS
    distance, paint = (pixels[..., None, None, :] - shades).norm(dim=-1).amin(-2).min(-1)
    areas = (F.one_hot(paint, len(PAINTS)) * (distance < 0.12)[..., None]).sum((1, 2))
    rest = Multiview(replace(TURNTABLE, arc=float(AZIMUTHS[-2])))
    held_out = _psnr(rest.seen(views[:-1], AZIMUTHS[-1:], FINE), shrink_to(views[-1:], FINE))
    return {"paints": float((areas.amax(0) >= 8).sum()), "held-out PSNR": held_out}


def _rivals(args: argparse.Namespace) -> dict[str, tuple[MakeMethod, int]]:
    """With ten times our calls. They are tuned on the exact denoiser, on seeds of their own."""
    tuned, calls = Tuned("solids", args), 10 * VIEWS * args.steps[0]
    rivals: dict[str, tuple[MakeMethod, int]] = {}
    for name in (name for name in ("RFDS", "RFDS-Rev") if not args.methods or name in args.methods):
        make = partial(rfds.Distillation, calls=calls, is_reversed=name != "RFDS")

        def badness(setting: Setting, make: Callable[..., rfds.Distillation] = make) -> float:
            runs = (exact_views(partial(make, **setting), 1, 1, TUNING_SEED + at) for at in range(args.tuning_count))
            return -fmean(exact_figures(views)["held-out PSNR"] for views in runs)

        setting = tuned.get("exact", name, partial(climb, rfds.LADDERS, badness))
        rivals[name] = partial(make, **setting), calls
    return rivals


def _row(views: Sequence[Tensor]) -> list[Tensor]:
    return [*torch.cat(list(views[:2])).split(1)]


def exact(_: Bench, args: argparse.Namespace) -> None:
    methods: dict[str, tuple[MakeMethod, float, int, int]] = {"unsteered": (DefaultMethod, 0, 8, 8 * VIEWS)}
    methods |= {f"FlowChef, {steps} steps": (DefaultMethod, 1, steps, steps * VIEWS) for steps in args.steps}
    methods |= {name: (method, 1, 1, calls) for name, (method, calls) in _rivals(args).items()}
    rows, sheet = [], {}
    for name, (method, strength, steps, calls) in methods.items():
        start = time.perf_counter()
        runs = [exact_views(method, strength, steps, seed) for seed in range(args.count)]
        labels = {"method": name, "calls": calls, "seconds": (time.perf_counter() - start) / args.count}
        labels["solids drawn"] = len({mode(nearest_solids(views)) for views in runs})
        rows.append(report.row(labels, [*map(exact_figures, runs)]))
        sheet[name] = _row(runs)
    report.table(rows, args.out / "multiview.md")
    contact_sheet(sheet, args.out / "multiview.png")


def trained(bench: Bench, args: argparse.Namespace) -> None:
    model = learnt.load(vae := narrowed(bench.rig.vae), args.out)
    methods: dict[str, tuple[MakeMethod | None, float, int]] = {"unsteered": (None, 0, 8)}
    methods |= {f"FlowChef, {steps} steps": (None, 1, steps) for steps in args.steps}
    methods |= {name: (method, 1, 1) for name, (method, _) in _rivals(args).items()}
    rows, sheet = [], {}
    for name, (method, strength, steps) in methods.items():
        runs, figures = [], []
        for seed in range(args.count):
            told = torch.stack([learnt.description(Solid.drawn(seed), turn) for turn in AZIMUTHS.tolist()])
            prompts = [learnt.conditioning(each)[0] for each in told.split(1)]
            guidance = replace(MultiviewGuidance.execute(vae, strength, ELEVATION, 360, prompts)[0], published=method)
            latent, both = {"samples": torch.zeros(VIEWS, 16, 8, 8)}, [learnt.conditioning(told)] * 2
            with metered() as cost:
                steered = FlowChefApply.execute(model, guidance)[0]
                (result,) = common_ksampler(steered, seed, steps, 1.0, "euler", "simple", *both, latent)
                runs.append(to_picture(FlowChefDecode.execute(result, vae, guidance)[0]))
            figures.append(learnt_figures(runs[-1]) | cost)
        rows.append(report.row({"method": name}, figures))
        sheet[name] = _row(runs)
    report.table(rows, args.out / "multiview-trained.md")
    contact_sheet(sheet, args.out / "multiview-trained.png")

"""Flower-to-flower edits against Algorithm 3 and FlowEdit, and the automatic mask on composites."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import comfy.samplers
import torch
import torch.nn.functional as F
from torch import Tensor

from ..cost_functions.published import Published
from ..cost_functions.resample import blur, resize
from ..demo.sheet import contact_sheet
from ..host.guidance import Guidance
from ..host.images import to_image, to_picture
from ..nodes import FlowChefDecode, MaskedEditGuidance
from ..steering.published.flowchef import PaperSettings
from ..steering.published.presets import FLUX, INSTAFLOW, PRESETS, TABLE_8
from ..steering.run import Denoiser
from . import judges, report
from .intervals import ratio
from .meters import metered
from .methods import Job, ours, unsteered
from .metrics import detail, jump
from .rig import Picture, Rig, spread
from .tasks import disc_mask
from .trials import Bench

Editor = Callable[[Job], Any]


def _job(rig: Rig, picture: Picture, wanted: str, mask: Tensor | None, seed: int) -> Job:
    inputs = (to_image(picture.pixels), rig.encode(picture.prompt), "change object", 1.0)
    return Job(rig, wanted, seed, *MaskedEditGuidance.execute(rig.vae, *inputs, mask=mask).args)


def _with_region(guidance: Guidance, **changes: Any) -> Guidance:
    link: Any = guidance.links[0]
    goal = replace(link.goal, regions=(replace(link.goal.regions[0], **changes),))
    return Guidance((replace(link, goal=goal),))


def flowchef(cfg: float, structure: float, job: Job) -> Any:
    return ours(
        replace(job, rig=replace(job.rig, cfg=cfg), guidance=_with_region(job.guidance, structure=structure)), 10
    )


def algorithm_3(preset: str, rate: float, gain: float, full_source: float, job: Job) -> Any:
    """`rate` multiplies Table 8's."""
    row = TABLE_8["change object"]
    recipe = replace(row[preset].recipe, learning_rate=rate * row[preset].recipe.learning_rate)
    row = row | {preset: replace(row[preset], recipe=recipe, gain=gain, full_source=full_source)}
    settings = PaperSettings(PRESETS[preset], preset=preset, edits={"change object": row})
    guidance = replace(job.guidance, published=Published(settings))
    return ours(replace(job, guidance=guidance), 30)


def flowedit(cfg: float, job: Job) -> Any:
    """The last 24 of 28 steps, confined to the mask. As published, the target has a higher CFG than the source."""
    goal: Any = job.guidance.links[0].goal
    y, region = job.codec().from_samples(job.latent["samples"].to(job.rig.model.load_device)), goal.regions[0]
    mask, change = job.codec().cells(region.mask.to(y.device)), torch.zeros_like(y)
    sigmas = comfy.samplers.calculate_sigmas(job.rig.model.get_model_object("model_sampling"), "simple", 28)[4:]

    def steps(denoiser: Denoiser, guider: Any) -> Tensor:
        nonlocal change
        for sigma, next_sigma in pairwise(sigmas.tolist()):
            twin = y.lerp(torch.randn_like(y), sigma)
            guider.set_cfg(cfg)
            wanted = denoiser.at(sigma)(twin + change)
            guider.set_cfg(job.rig.cfg)
            (present,) = denoiser.at(sigma).ask((twin, region.source))
            change = change.lerp(mask * (wanted - present), 1 - next_sigma / sigma)
        return y + change

    return job.asking([region.source], steps)


def editors() -> Iterator[tuple[str, Editor]]:
    """Each method at several settings, since success and structure trade against each other."""
    for cfg, structure in ((1.0, 0.5), (1.5, 0.5), (3.0, 0.5), (4.5, 0.5), (3.0, 0.9), (4.5, 0.9)):
        yield f"FlowChef, CFG {cfg}, structure {structure}", partial(flowchef, cfg, structure)
    for cfg in (3.5, 5.5, 8.0):
        yield f"FlowEdit, CFG {cfg}", partial(flowedit, cfg)
    yield "unsteered", partial(unsteered, steps=10)
    yield "Algorithm 3, Table 8", partial(algorithm_3, INSTAFLOW, 1, 2, 0.6)
    for rate, gain, full_source in ((6, 2, 0.5), (3, 2, 0.7), (3, 3, 0.5)):
        yield (
            f"Algorithm 3, rate x {rate}, gain {gain}, source {full_source}",
            partial(algorithm_3, FLUX, rate, gain, full_source),
        )


def _composites(rig: Rig, flowers: list[Picture], sharp: bool) -> Iterator[tuple[Picture, Tensor]]:
    """A small flower in a disc, on a picture of something else that is in or out of focus."""
    others = [picture for picture in rig.report if picture.prompt not in judges.FLOWERS]
    for place, flower in enumerate(flowers):
        ground = others[5 * place % len(others)].pixels
        ground = ground if sharp else blur(ground, ground.shape[-1] / 24)
        size, right, low = ground.shape[-1], place % 2, place // 2 % 2
        inset = resize(flower.pixels, [5 * size // 8] * 2)
        edge = size - inset.shape[-1]
        inset = F.pad(inset, (right * edge, (1 - right) * edge, low * edge, (1 - low) * edge))
        disc = disc_mask(size, 0.55, (2 * low - 1) * 3 / 8, (2 * right - 1) * 3 / 8)
        yield replace(flower, pixels=ground.lerp(inset, disc)), disc


def _another(flower: str, turn: int) -> str:
    return judges.FLOWERS[(judges.FLOWERS.index(flower) + 1 + turn % 4) % len(judges.FLOWERS)]


def _find_masks(rig: Rig, flowers: list[Picture], args: argparse.Namespace, ground: str) -> dict[str, Any]:
    sheet: dict[str, list[Tensor]] = {"composite": [], "found": [], "edited": []}
    runs = []
    for place, (picture, disc) in enumerate(_composites(rig, flowers * args.seeds, ground == "sharp")):
        job = _job(rig, picture, _another(picture.prompt, place), None, place)
        with metered() as cost:
            image, found = FlowChefDecode.execute({"samples": ours(job, 10)}, rig.vae, job.guidance).args
        runs.append({"IoU": float((found * disc).sum() / found.maximum(disc).sum()), "calls": cost["calls"]})
        for row, each in zip(sheet.values(), (picture.pixels, found[None], to_picture(image)), strict=True):
            row.append(each)
    contact_sheet({name: row[: len(flowers)] for name, row in sheet.items()}, args.out / f"found_on_{ground}.png")
    return report.row({"method": f"automatic mask, {ground} ground"}, runs)


def run(bench: Bench, args: argparse.Namespace) -> None:
    rig, probe = bench.rig, judges.FlowerProbe(judges.photographs(args))
    flowers = spread([picture for picture in rig.report if picture.prompt in judges.FLOWERS], args.count)
    cases = [
        (each, _another(each.prompt, place + turn)) for turn in range(args.seeds) for place, each in enumerate(flowers)
    ]
    mask, seen = (
        disc_mask(flowers[0].pixels.shape[-1], 0.9),
        {each.name: judges.tokens(each.pixels) for each in flowers},
    )
    jobs = [_job(rig, picture, wanted, mask, seed) for seed, (picture, wanted) in enumerate(cases)]
    rows, sheet = [], {"source": [each.pixels for each in flowers]}
    for name, editor in editors():
        if args.methods and name.partition(",")[0] not in args.methods:
            continue
        runs, results = [], []
        for job, (picture, wanted) in zip(jobs, cases, strict=True):
            with metered() as cost:
                result = to_picture(FlowChefDecode.execute({"samples": editor(job)}, rig.vae, job.guidance)[0])
            tokens = judges.tokens(result)
            figures = {"success": float(probe(tokens) == wanted), "score": probe.score(tokens, wanted)}
            figures |= {"structure": 1000 * judges.structure_distance(tokens, seen[picture.name])}
            figures["detail"] = float(detail(result, mask) / detail(picture.pixels, mask))
            runs.append(figures | {"seam": float(jump(result, mask) / jump(picture.pixels, mask))} | cost)
            results.append(result)
        rows.append({"method": name} | {key: ratio([each[key] for each in runs]) for key in runs[0]})
        print(report.line(rows[-1]), flush=True)
        sheet[name] = results[: len(flowers)]
    contact_sheet(sheet, args.out / "edit.png")
    if not args.methods or "automatic mask" in args.methods:
        rows += [_find_masks(rig, flowers, args, ground) for ground in ("blurred", "sharp")]
    report.table(rows, args.out / "edit.md")

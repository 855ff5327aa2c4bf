"""Style, class and layout against the published algorithms, judged by networks that do not steer."""

import argparse
import math
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor

from ..cost_functions.resample import resize
from ..host.images import to_image
from ..nodes import ClassifierGuidance, SegmentationGuidance, StyleGuidance
from . import guides, judges
from .contest import DEFAULT, UNSTEERED, Case, Contest, Way
from .rig import Rig, spread
from .tasks import disc_mask
from .trials import Bench


def _with_others(examples: dict[str, Tensor], rig: Rig) -> dict[str, Tensor]:
    """Adds the model's other subjects, so that a cat is not counted as the nearest flower."""
    for name in dict.fromkeys(each.prompt for each in rig.tuning if each.prompt not in examples):
        pictures = resize(torch.cat([each.pixels for each in rig.tuning if each.prompt == name]), [judges.SIZE] * 2)
        examples[name] = torch.cat([pictures, pictures.flip(3)])
    return examples


def _paintings(size: int) -> list[Tensor]:
    """Looks that neither trained model has seen: ink hatching, a warm mosaic, blue waves and pastel blots."""
    dice, line = torch.Generator().manual_seed(0), torch.linspace(0, 1, size)

    def field(cells: int, channels: int = 1) -> Tensor:
        return resize(torch.rand(1, channels, cells, cells, generator=dice), (size, size), "bicubic").clamp(0, 1)

    def between(dark: list[float], light: list[float], mix: Tensor) -> Tensor:
        return torch.tensor(dark)[:, None, None].lerp(torch.tensor(light)[:, None, None], mix)

    tiles = torch.nn.functional.interpolate(torch.rand(1, 1, 11, 11, generator=dice), size)
    return [
        between(
            [0.1, 0.08, 0.05], [0.95, 0.92, 0.85], ((110 * (line[:, None] + line)).sin() < 3 * field(4) - 0.8).float()
        ),
        between([0.5, 0.05, 0.0], [1.0, 0.8, 0.2], tiles),
        between([0.0, 0.1, 0.4], [0.7, 0.9, 1.0], 0.5 + 0.5 * (50 * line[:, None] + 14 * field(5)).sin()),
        0.55 + 0.45 * (3 * field(7, 3)).round() / 3,
    ]


def style(bench: Bench, args: argparse.Namespace) -> None:
    encoder, paintings = guides.load(guides.download(judges.DINO)), _paintings(args.size)
    probe = judges.FlowerProbe(_with_others(judges.photographs(args), bench.rig))

    def judge(painting: Tensor, prompt: str, result: Tensor) -> dict[str, float]:
        return {
            "distance": judges.style_distance(result, painting),
            "class kept": float(probe(judges.tokens(result)) == prompt),
        }

    cases = []
    for place, each in enumerate(spread(bench.rig.report, args.count) * args.seeds):
        painting = paintings[place % len(paintings)]
        guide = partial(StyleGuidance.execute, encoder=encoder, reference=to_image(painting))
        cases.append(Case(each.prompt, painting, guide, partial(judge, painting, each.prompt)))
    published = [Way(f"Algorithm 1, rate {rate}", 50, {}, rate) for rate in (0.02, 0.05)]
    Contest(bench.rig, args).hold("style", cases, [UNSTEERED, DEFAULT, *published])


def category(bench: Bench, args: argparse.Namespace) -> None:
    probe = judges.FlowerProbe(_with_others(judges.photographs(args), bench.rig))
    examples = _with_others(judges.photographs(args, 60, 1), bench.rig)
    encoder = guides.fit_classifier(examples, args.out / "classifier")

    def judge(name: str, result: Tensor) -> dict[str, float]:
        seen = judges.tokens(result)
        return {"score": probe.score(seen, name), "right class": float(probe(seen) == name)}

    def cases(count: int) -> list[Case]:
        guide = partial(ClassifierGuidance.execute, encoder=encoder, direction="towards")
        return [
            Case("", examples[name][:1], partial(guide, class_name=name), partial(judge, name), subject=name)
            for name in islice(cycle(examples), count)
        ]

    contest, reported = Contest(bench.rig, args), cases(args.count * args.seeds)
    published = [Way("Algorithm 1", 50, {}, 0.02), Way("Algorithm 2", 15, {}, 0.04, backpropagate=True)]
    contest.hold("class", reported, [UNSTEERED, DEFAULT, *published], cases(args.tuning_count))
    contest.hold("class by prompt", [replace(case, prompt=case.subject or "") for case in reported], [UNSTEERED])


def layout(bench: Bench, args: argparse.Namespace) -> None:
    probe = judges.FlowerProbe(judges.photographs(args))
    encoder = guides.fit_segmenter(probe, args.out / "segmenter")

    def judge(mask: Tensor, result: Tensor) -> dict[str, float]:
        found = probe.shape(judges.tokens(result))
        wanted = resize(mask, found.shape[-2:]).round()
        return {"IoU": float((found * wanted).sum() / found.maximum(wanted).sum())}

    cases = []
    for place in range(args.count * args.seeds):
        mask = disc_mask(args.size, 0.55, 0.45 * math.sin(2.4 * place), 0.45 * math.cos(2.4 * place))
        guide = partial(SegmentationGuidance.execute, encoder=encoder, classes="flower", mask=mask)
        cases.append(Case(judges.FLOWERS[place % len(judges.FLOWERS)], mask, guide, partial(judge, mask)))
    ways = [UNSTEERED, DEFAULT, Way("RectifID, 20 iterations", 4, {"iterations": 20}, 2)]
    Contest(bench.rig, args).hold("layout", cases, ways)

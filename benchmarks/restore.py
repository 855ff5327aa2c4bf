"""Quality and cost of restoration, against every rival."""

import argparse
import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from ..demo.sheet import contact_sheet
from . import report
from .intervals import ratio
from .methods import OURS, Method, ours, rivals
from .rig import spread
from .tasks import TASKS
from .trials import Bench, means
from .tuning import Tuned

SHOWN = 10  # pictures on a contact sheet
Figures = dict[str, float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run")
    group.add_argument(
        "--tasks", nargs="+", choices=list(TASKS), default=list(TASKS)[:4], metavar="TASK", help=", ".join(TASKS)
    )
    group.add_argument("--methods", nargs="+", help="only methods with these names")
    group.add_argument("--steps", type=int, nargs="+", default=[8], help="for our method")
    group.add_argument("--lanpaint", type=Path, default=Path(os.environ["COMFYUI_PATH"], "custom_nodes", "LanPaint"))
    group.add_argument("--lanpaint-steps", type=int, default=20)
    group.add_argument("--samplers", nargs="+", help="for the samplers suite (default: all)")
    group.add_argument("--tune", action="store_true", help="tune rivals even where benchmarks/tuned has their settings")
    group.add_argument("--tuning-count", type=int, default=4, help="pictures to tune on")


def _summary(pictures: Sequence[Figures], ours: Sequence[Figures]) -> dict[str, Any]:
    """From each picture's means, since the cases of one picture are not independent."""

    def column(key: str, among: Sequence[Figures] = pictures) -> list[float]:
        return [each[key] for each in among]

    row: dict[str, Any] = {}
    for key in ("energy", "distance"):
        if key in pictures[0]:
            row[key] = ratio(column(key))
            if ours and ours is not pictures:
                row[f"ours, of its {key}"] = ratio(column(key, ours), column(key))
    for name, above, below in (
        ("spread", "apart", "distance"),
        *((key, key, f"true {key}") for key in ("detail", "seam")),
    ):
        if above in pictures[0]:
            row[name] = ratio(column(above), column(below))
    return row | {"psnr": ratio(column("psnr"))} | {key: fmean(column(key)) for key in ("calls", "vae", "seconds")}


def run(bench: Bench, args: argparse.Namespace) -> None:
    """Ratios compare a rival with our run of as many steps, or else with our first."""
    methods = [
        *(Method(OURS, steps, ours) for steps in args.steps),
        *rivals(args.steps, args.lanpaint, args.lanpaint_steps),
    ]
    methods = [method for method in methods if not args.methods or method.name in args.methods]
    tuned = Tuned(bench.rig.name, args)
    pictures, rows = spread(bench.rig.report, args.count), []
    shown = range(0, len(pictures), -(-len(pictures) // SHOWN))
    bench.trial(args.tasks[0], Method(OURS, 2, ours), {}, pictures[0])  # warms up
    for task in args.tasks:
        sheet = {"truth": [pictures[place].pixels for place in shown]}
        own: dict[int, list[Figures]] = {}
        for method in (each for each in methods if each.for_holes in (None, bool(TASKS[task].holes))):
            tune = partial(bench.tune, task, method, args.tuning_count)
            setting = tuned.get(task, method.name, tune) if method.ladders else {}
            trials = bench.trials(task, method, setting, pictures, args.seeds)
            figures = [means([each.figures for each in cases]) for cases in trials]
            if method.name == OURS:
                own[method.steps] = figures
            row = _summary(figures, own.get(method.steps) or own.get(args.steps[0], []))
            row |= {"peak MB": bench.peak_megabytes(task, method, setting), "pictures": figures}
            rows.append({"task": task, "method": method.label} | row)
            print(report.line(rows[-1]), flush=True)
            picked = [trials[place][column % len(trials[0])] for column, place in enumerate(shown)]
            sheet |= {"input": [each.damaged for each in picked], method.label: [each.result for each in picked]}
        contact_sheet(sheet, args.out / f"{task}.png")
        (args.out / "restore.json").write_text(json.dumps(rows))
    report.table(rows, args.out / "restore.md")
    report.plot(rows, args.out / "quality_against_cost.png")

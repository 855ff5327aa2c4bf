"""Quality and cost of restoration, against every rival."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from ..demo.sheet import contact_sheet
from . import report
from .methods import OURS, Method, ours, rivals
from .rig import spread
from .tasks import TASKS
from .trials import Bench

TUNED = Path(__file__).with_name("tuned")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run")
    group.add_argument(
        "--tasks", nargs="+", choices=list(TASKS), default=list(TASKS), metavar="TASK", help=", ".join(TASKS)
    )
    group.add_argument("--methods", nargs="+", help="only methods with these names")
    group.add_argument("--steps", type=int, nargs="+", default=[4, 8, 20, 50], help="for our method")
    group.add_argument("--lanpaint", type=Path, default=Path(os.environ["COMFYUI_PATH"], "custom_nodes", "LanPaint"))
    group.add_argument("--samplers", nargs="+", help="for the samplers suite (default: all)")
    group.add_argument("--tune", action="store_true", help="tune rivals even where benchmarks/tuned has their settings")
    group.add_argument("--tuning-count", type=int, default=4, help="pictures to tune on")


def run(bench: Bench, args: argparse.Namespace) -> None:
    methods = [*(Method(OURS, steps, ours) for steps in args.steps), *rivals(args.lanpaint)]
    methods = [method for method in methods if not args.methods or method.name in args.methods]
    known = TUNED / f"{bench.rig.name}.json"
    tuned: dict[str, dict[str, Any]] = json.loads(known.read_text()) if known.exists() and not args.tune else {}
    pictures, rows = spread(bench.rig.report, args.count), []
    bench.trial(args.tasks[0], Method(OURS, 2, ours), None, pictures[0])  # warms up
    for task in args.tasks:
        sheet, settings = {"truth": [picture.pixels for picture in pictures]}, tuned.setdefault(task, {})
        for method in methods:
            if method.masks_only and not TASKS[task].hole:
                continue
            if method.name != OURS and method.name not in settings:
                settings[method.name] = bench.tune(task, method, args.tuning_count)
                (args.out / known.name).write_text(json.dumps(tuned, indent=1))
            setting = settings.get(method.name)
            trials = [
                bench.trial(task, method, setting, picture, repeat)
                for repeat in range(args.seeds)
                for picture in pictures
            ]
            runs = [trial.figures for trial in trials]
            peak = {"peak MB": bench.peak_megabytes(task, method, setting)}
            rows.append(
                report.row({"task": task, "method": method.label}, [each | peak for each in runs]) | {"runs": runs}
            )
            sheet |= {"input": [trial.damaged for trial in trials[: len(pictures)]]}
            sheet |= {method.label: [trial.result for trial in trials[: len(pictures)]]}
        contact_sheet(sheet, args.out / f"{task}.png")
        (args.out / "restore.json").write_text(json.dumps(rows))
    report.table([{key: value for key, value in row.items() if key != "runs"} for row in rows], args.out / "restore.md")
    report.plot(rows, args.out / "quality_against_cost.png")

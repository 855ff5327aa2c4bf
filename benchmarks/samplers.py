"""Quality under each of the host's samplers, against Euler's and against the stock mask under the same sampler."""

import argparse
from dataclasses import replace
from statistics import fmean

from comfy.samplers import KSampler

from ..host.parametrisation import NOT_FOR_FLOWS
from . import report
from .methods import OURS, THRESHOLDS, Method, ours, stock_mask
from .rig import spread
from .tasks import TASKS
from .trials import Bench
from .tuning import Setting


def run(bench: Bench, args: argparse.Namespace) -> None:
    if not bench.lpips:
        raise SystemExit("This suite compares LPIPS, so it needs --lpips.")
    steered, stock = Method(OURS, args.steps[0], ours), Method("stock mask", args.steps[0], stock_mask, THRESHOLDS)
    pictures, rows = spread(bench.rig.report, args.count), []

    def lpips(task: str, sampler: str, method: Method, setting: Setting) -> float:
        under = replace(bench, sampler=sampler, saved=None)
        found = under.trials(task, method, setting, pictures, args.seeds)
        return fmean(trial.figures["distance"] for cases in found for trial in cases)

    for task in args.tasks:
        euler = lpips(task, "euler", steered, {})
        setting = bench.tune(task, stock, args.tuning_count) if TASKS[task].holes else {}
        for sampler in args.samplers or (name for name in KSampler.SAMPLERS if name not in NOT_FOR_FLOWS):
            score = lpips(task, sampler, steered, {})
            row = {"task": task, "sampler": sampler, "lpips": score, "of Euler's": score / euler}
            if setting:
                row["of the stock mask's"] = score / lpips(task, sampler, stock, setting)
            rows.append(row)
            print(report.line(row), flush=True)
    report.table(rows, args.out / "samplers.md")

"""Tables and plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from .intervals import Interval

Row = Mapping[str, Any]
DECIMALS = {"lpips": 3, "ssim": 3, "psnr": 1, "calls": 0, "vae": 0, "peak MB": 0, "structure": 1, "score": 3}
DECIMALS |= {"energy": 3, "distance": 3, "bias": 3, "decoded bias": 3, "ours, of its energy": 3}


def _cell(row: Row, key: str) -> str:
    value = row.get(key, "")
    return f"{value:.{DECIMALS.get(key, 2)}f}" if isinstance(value, float | Interval) else str(value)


def row(labels: Row, runs: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """The means of several runs, printed as they come."""
    means = {**labels, **{key: fmean(figures[key] for figures in runs) for key in runs[0]}}
    print(line(means), flush=True)
    return means


def line(row: Row) -> str:
    return "  ".join(f"{key} {_cell(row, key)}" for key in row if key != "pictures")


def table(rows: Sequence[Row], path: Path) -> None:
    keys = list(dict.fromkeys(key for row in rows for key in row if key != "pictures"))
    lines = [keys, ["---"] * len(keys), *([_cell(row, key) for key in keys] for row in rows)]
    path.write_text("".join(f"| {' | '.join(cells)} |\n" for cells in lines), encoding="utf-8")


def plot(rows: Sequence[Row], path: Path) -> None:
    """One panel per task: quality against seconds, with each method's step counts joined."""
    tasks = list(dict.fromkeys(row["task"] for row in rows))
    names = list(dict.fromkeys(row["method"].partition(",")[0] for row in rows))
    measure, columns = "energy" if "energy" in rows[0] else "distance", min(3, len(tasks))
    figure = Figure((4 * columns, 2.6 * -(-len(tasks) // columns) + 0.6), layout="constrained")
    for place, task in enumerate(tasks, 1):
        axes = figure.add_subplot(-(-len(tasks) // columns), columns, place, title=task, xscale="log")
        for name in names:
            points = [row for row in rows if row["task"] == task and row["method"].startswith(f"{name},")]
            axes.plot([row["seconds"] for row in points], [row[measure].value for row in points], "o-", label=name)
    figure.supxlabel("seconds per picture")
    figure.supylabel(f"{measure} (lower is better)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=80)

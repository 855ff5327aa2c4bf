"""Finds rivals' best settings, and keeps them."""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

TUNED = Path(__file__).with_name("tuned")
Setting = Mapping[str, Any]


def climb(ladders: Mapping[str, Sequence[Any]], badness: Callable[[Setting], float]) -> Setting:
    """Each ladder in turn, from its middle."""

    def setting(rungs: Sequence[int]) -> Setting:
        return {name: ladders[name][rung] for name, rung in zip(ladders, rungs, strict=True)}

    at, best = cache(lambda *rungs: badness(setting(rungs))), [len(ladder) // 2 for ladder in ladders.values()]
    for place, ladder in enumerate(ladders.values()):
        for direction in (1, -1):
            while 0 <= (rung := best[place] + direction) < len(ladder):
                other = [*best[:place], rung, *best[place + 1 :]]
                if at(*other) >= at(*best):
                    break
                best = other
    return setting(best)


class Tuned:
    """One model's settings for each task and method. New ones are written to the output folder."""

    def __init__(self, model: str, args: argparse.Namespace) -> None:
        known, self.file = TUNED / f"{model}.json", args.out / f"{model}.json"
        self.tasks: dict[str, dict[str, Setting]] = (
            json.loads(known.read_text()) if known.exists() and not args.tune else {}
        )

    def get(self, task: str, method: str, tune: Callable[[], Setting]) -> Setting:
        if method not in (settings := self.tasks.setdefault(task, {})):
            settings[method] = tune()
            self.file.write_text(json.dumps(self.tasks, indent=1))
        return settings[method]

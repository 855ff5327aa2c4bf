"""Runs one method on one picture, and tunes rivals."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..host.images import to_picture
from ..nodes import DegradationLoss, FlowChefDecode
from .meters import PeakMemory, metered
from .methods import OURS, Job, Method
from .metrics import Lpips, score
from .rig import Picture, Rig, spread
from .tasks import TASKS


@dataclass(frozen=True)
class Trial:
    damaged: Tensor
    result: Tensor
    figures: dict[str, float]


@dataclass(frozen=True)
class Bench:
    rig: Rig
    lpips: Lpips | None
    saved: Path | None = None
    """Where rivals' latents and costs are kept, so that an interrupted run can go on."""
    sampler: str = "euler"

    def trial(self, task: str, method: Method, setting: Any, picture: Picture, repeat: int = 0) -> Trial:
        digest = hashlib.sha256(f"{picture.name} {repeat}".encode()).digest()
        seed = int.from_bytes(digest[:4], "big")
        inputs = TASKS[task].damage(picture.pixels, seed)
        self.rig.encode(picture.prompt), self.rig.encode("")  # cached, and so left out of the time
        with metered() as preparing:
            guidance, latent = DegradationLoss.execute(self.rig.vae, **inputs).args
        # Another seed than the damage had, or the sampler's noise would repeat the picture's.
        samples, sampling = self._sample(
            task, method, setting, Job(self.rig, picture.prompt, seed + 1, guidance, latent, self.sampler)
        )
        with metered() as finishing:
            result = to_picture(FlowChefDecode.execute({"samples": samples}, self.rig.vae, guidance)[0])
        cost = {key: preparing[key] + sampling[key] + finishing[key] for key in sampling}
        return Trial(
            to_picture(inputs["image"]), result, score(result, picture.pixels, inputs.get("mask"), self.lpips) | cost
        )

    def _sample(self, task: str, method: Method, setting: Any, job: Job) -> tuple[Tensor, dict[str, float]]:
        key = hashlib.sha256(
            repr((task, method.label, setting, job.seed, job.rig.cfg, job.latent["samples"].shape)).encode()
        )
        file = self.saved / f"{key.hexdigest()[:24]}.pt" if self.saved and method.name != OURS else None
        if file and file.exists():
            samples, cost = torch.load(file, weights_only=True)
            return samples, cost
        with metered() as cost:
            samples = method.run(job, method.steps, setting)
        if file:
            torch.save((samples, dict(cost)), file)
        return samples, cost

    def peak_megabytes(self, task: str, method: Method, setting: Any) -> float:
        """From a run of its own, since tracking is slow; and a short one, since the peak is that of a step."""
        with PeakMemory() as memory:
            replace(self, lpips=None, saved=None).trial(task, replace(method, steps=3), setting, self.rig.tuning[0])
        return memory.peak / 1e6

    def tune(self, task: str, method: Method, count: int) -> Any:
        """The setting with the best LPIPS on the tuning pictures, or the best SSIM where LPIPS has no weights."""

        @cache
        def badness(place: int) -> float:
            runs = [
                self.trial(task, method, method.settings[place], picture).figures
                for picture in spread(self.rig.tuning, count)
            ]
            return fmean(figures.get("lpips", -figures["ssim"]) for figures in runs)

        places = range(len(method.settings))
        if not isinstance(method.settings[0], float):
            return method.settings[min(places, key=badness)]
        best = len(places) // 2
        for direction in (1, -1):
            while best + direction in places and badness(best + direction) < badness(best):
                best += direction
        return method.settings[best]

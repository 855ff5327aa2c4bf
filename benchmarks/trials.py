"""Runs one method on one case, and tunes rivals."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from nodes import VAEDecode
from torch import Tensor

from ..host.images import to_picture
from ..nodes import DegradationLoss, FlowChefDecode
from .meters import PeakMemory, metered
from .methods import OURS, Job, Method
from .metrics import Distance, Lpips, dissimilarity, score
from .rig import Picture, Rig, spread
from .tasks import TASKS
from .tuning import Setting, climb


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

    @property
    def distance(self) -> Distance:
        return self.lpips or dissimilarity

    def trial(
        self, task: str, method: Method, setting: Setting, picture: Picture, draws: int = 1, variant: int = 0
    ) -> Trial:
        digest = hashlib.sha256(f"{picture.name} {variant}".encode()).digest()
        seed, results, costs = int.from_bytes(digest[:4], "big"), [], []
        inputs = TASKS[task].inputs(picture.pixels, seed, variant)
        self.rig.encode(picture.prompt), self.rig.encode("")  # cached, and so left out of the time
        with metered() as preparing:
            guidance, latent = DegradationLoss.execute(self.rig.vae, **inputs).args
        for draw in range(1, draws + 1):  # not the damage's seed, or the sampler's noise would repeat the picture's
            job = Job(self.rig, picture.prompt, seed + draw, guidance, latent, self.sampler)
            samples, sampling = self._sample(task, method, setting, job)
            with metered() as finishing:
                if method.is_finished:
                    (image,) = VAEDecode().decode(self.rig.vae, {"samples": samples})
                else:
                    image = FlowChefDecode.execute({"samples": samples}, self.rig.vae, guidance)[0]
            results.append(to_picture(image))
            costs.append({key: preparing[key] + sampling[key] + finishing[key] for key in sampling})
        figures = score(results, picture.pixels, inputs.get("mask"), self.distance)
        return Trial(to_picture(inputs["image"]), results[0], figures | means(costs))

    def trials(
        self, task: str, method: Method, setting: Setting, pictures: Sequence[Picture], draws: int = 1
    ) -> list[list[Trial]]:
        """For each picture, its cases."""
        variants = TASKS[task].variants
        return [[self.trial(task, method, setting, each, draws, variant) for variant in variants] for each in pictures]

    def _sample(self, task: str, method: Method, setting: Setting, job: Job) -> tuple[Tensor, dict[str, float]]:
        case = task, method.label, sorted(setting.items()), job.seed, job.rig.cfg, job.latent["samples"].shape
        key = hashlib.sha256(repr(case).encode()).hexdigest()[:24]
        file = self.saved / f"{key}.pt" if self.saved and method.name != OURS else None
        if file and file.exists():
            samples, cost = torch.load(file, weights_only=True)
            return samples, cost
        with metered() as cost:
            samples = method.run(job, method.steps, **setting)
        if file:
            torch.save((samples, dict(cost)), file)
        return samples, cost

    def peak_megabytes(self, task: str, method: Method, setting: Setting) -> float:
        """From a run of its own, since tracking is slow; and a short one, since the peak is that of a step."""
        with PeakMemory() as memory:
            replace(self, lpips=None, saved=None).trial(task, replace(method, steps=3), setting, self.rig.tuning[0])
        return memory.peak / 1e6

    def tune(self, task: str, method: Method, count: int) -> Setting:
        """By energy for holes, and by distance for the rest."""
        draws = 2 if TASKS[task].holes else 1

        def badness(setting: Setting) -> float:
            found = self.trials(task, method, setting, spread(self.rig.tuning, count), draws)
            return fmean(each.figures.get("energy", each.figures["distance"]) for cases in found for each in cases)

        return climb(method.ladders, badness)


def means(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: fmean(figures[key] for figures in runs) for key in runs[0]}

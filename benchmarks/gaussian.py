"""Our sampler on a Gaussian field, whose denoiser and posterior are known exactly. No host is involved."""

import argparse
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..cost_functions.resample import gaussian_kernel
from ..cost_functions.restore.diagnosis import Diagnosis, Hints
from ..cost_functions.restore.inpainting import Inpainting
from ..cost_functions.restore.noise import LEAST, Noise
from ..cost_functions.restore.observation import Observation
from ..cost_functions.restore.operators import Operator
from ..cost_functions.restore.repair import Repair
from ..cost_functions.restore.restoration import Restoration
from ..cost_functions.restore.undo import undo
from ..steering.default import DefaultMethod
from ..steering.trajectory import Aim
from . import report
from .exact import Pixels, sampled

SIDE, CONTRAST, BLUR = 32, 0.1, 1.5
_LINE = torch.fft.fftfreq(SIDE)
_LAW = 1 / (_LINE[:, None] ** 2 + _LINE**2 + 0.03**2)
POWER = 0.85 * _LAW / _LAW.mean() + 0.15
TASKS = ("inpainting", "upscaling", "deblurring")


@dataclass(frozen=True)
class Exact:
    sigma: float
    may_skip = True

    def __call__(self, x: Tensor) -> Tensor:
        s = self.sigma
        return _filtered(x, (1 - s) * POWER / ((1 - s) ** 2 * POWER + s**2))


def _filtered(planes: Tensor, gain: Tensor) -> Tensor:
    return torch.fft.ifft2(torch.fft.fft2(planes) * gain).real


def _known() -> Tensor:
    known = torch.ones(1, 1, SIDE, SIDE)
    known[..., SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4] = 0
    return known


def _damaged(task: str, planes: Tensor) -> Tensor:
    if task == "upscaling":
        return planes.unflatten(-1, (-1, 2)).mean(-1).unflatten(-2, (-1, 2)).mean(-2)
    if task == "deblurring":
        return torch.from_numpy(ndimage.gaussian_filter(np.asarray(planes), BLUR, mode="nearest", axes=(-2, -1)))
    return planes * _known()


def _goal(task: str, picture: Tensor) -> Inpainting | Restoration:
    """The damage is given, since a measurement would take the field's white part for noise."""
    if task == "inpainting":
        return undo(Hints(Operator()), picture, _known(), picture.device)
    operator = Operator(2) if task == "upscaling" else Operator(1, gaussian_kernel(BLUR))
    diagnosis, known = Diagnosis(operator, 0, Noise.white(LEAST, 3), 1, False, ""), torch.ones_like(picture[:, :1])
    repair, guess = Repair.of(diagnosis, picture, picture, known, None, None, picture.device)
    return Restoration(Observation([operator], picture, known, False), [repair], guess)


def measure(task: str, steps: int, cases: int = 4, draws: int = 24) -> dict[str, float]:
    """Variance and squared bias, of the latents and of the exact decode, over the posterior's variance."""
    dice, basis = torch.Generator().manual_seed(0), torch.eye(SIDE**2).view(-1, 1, SIDE, SIDE)
    prior, operator = _filtered(basis, POWER).flatten(1).double(), _damaged(task, basis).flatten(1).T.double()
    level, codec = LEAST / CONTRAST * (task != "inpainting"), Pixels(CONTRAST)
    seen = operator @ prior
    gain = torch.linalg.solve(seen @ operator.T + (level**2 + 1e-9) * torch.eye(len(seen)), seen).T
    variance, figures = float((prior - gain @ seen).diagonal().mean()), torch.zeros(2, 2)
    for case in range(cases):
        y = _damaged(task, _filtered(torch.randn(1, 3, SIDE, SIDE, generator=dice), POWER.sqrt()))
        y += level * torch.randn(y.shape, generator=dice)
        goal, mean = _goal(task, codec.decode(y)), (y.flatten(2).double() @ gain.T).view(3, SIDE, SIDE)
        noise = torch.randn(draws, 3, SIDE, SIDE, generator=dice)
        latents = sampled(DefaultMethod, [Aim(goal, codec.encode(goal.guess))], codec, Exact, noise, steps, case)
        for row, each in zip(figures, (latents, codec.encode(goal.finish(codec.decode(latents)))), strict=True):
            spread = each.var(0).mean()
            row += torch.stack([spread, (each.mean(0) - mean).square().mean() - spread / draws]) / (cases * variance)
    return dict(zip(("variance", "bias", "decoded variance", "decoded bias"), figures.flatten().tolist(), strict=True))


def run(_: object, args: argparse.Namespace) -> None:
    rows = [
        report.row({"task": task, "steps": n}, [measure(task, n, args.count)]) for task in TASKS for n in args.steps
    ]
    report.table(rows, args.out / "gaussian.md")

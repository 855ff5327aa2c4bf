"""Gaussian fields, whose exact denoiser is known, and samplers to run on them. No host is involved."""

from dataclasses import dataclass
from itertools import pairwise

import torch

from flowchef.cost_functions.restore.diagnosis import Hints
from flowchef.cost_functions.restore.operators import Operator
from flowchef.cost_functions.restore.undo import undo
from flowchef.steering.run import Run
from flowchef.steering.trajectory import Aim

SIGMAS = [3 * t / (1 + 2 * t) for t in torch.linspace(1, 0, 9).tolist()]


class Pixels:
    """The codec of a pixel-space model."""

    cell = 1
    for_part = classmethod(lambda cls, size: cls)
    linearised = staticmethod(lambda values: (values, lambda gradient: gradient))
    for_item = classmethod(lambda cls, item: cls)
    encode = decode = cells = staticmethod(lambda values: values)


RUN = Run(Pixels, SIGMAS)


def field(mean=0.5, variance=0.04, shared=0.0):
    """Elements that are independent, plus one offset of variance `shared` that all of a plane's elements have."""

    def denoise(x, s):
        def gain(v):
            return (1 - s) * v / ((1 - s) ** 2 * v + s**2)

        centred = x - (1 - s) * mean
        level = centred.mean((2, 3), keepdim=True)
        return mean + gain(variance) * (centred - level) + gain(variance + shared * x[0, 0].numel()) * level

    return denoise


@dataclass
class Field:
    """Such a denoiser at one sigma."""

    sigma: float
    denoise: object

    def __call__(self, x):
        return self.denoise(x, self.sigma)

    def at(self, sigma):
        return Field(sigma, self.denoise)


@dataclass
class Prompted:
    """A flow whose prompts are the means of fields."""

    sigma: float
    mean: float

    def __call__(self, x):
        return field(self.mean)(x, self.sigma)

    def ask(self, *queries):
        return [field(prompt or self.mean)(x, self.sigma) for x, prompt in queries]


def aim(picture, known=None, operator=None):
    known = torch.ones_like(picture[:, :1]) if known is None else known
    goal = undo(Hints(operator or Operator(), 0.0), picture, known, picture.device)
    return Aim(goal, goal.guess)


def euler(x, estimate, s, t):
    return estimate + (x - estimate) * t / s


def run(trajectory, denoise, x, sigmas=SIGMAS, step=euler, states=None):
    for s, t in pairwise(sigmas):

        def seen(state, s=s):
            if states is not None:
                states.append(state.detach().clone())
            return denoise(state, s)

        seen.may_skip = True
        x = step(x, trajectory.denoise(seen, x, s), s, t)
    return trajectory.arrive(x, sigmas[-1])[0]

"""How well each blur explains a picture's spectrum."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import to_opponent
from .noise import LEAST, Noise
from .spectra import as_measured, frequencies, known_patches, natural, periodogram

SIDE, SMALLEST = 64, 16  # of patches
TURNS = 6  # harmonics of the direction: a mast or a horizon puts all its power in one
STEEPER = 0.25  # than `natural`: a picture gets the benefit of the doubt that it is smooth, and not blurred
# In nats for each frequency, what a picture pays for half the square of each way in which it departs from that: its
# contrast, its slope, contrasts and two slopes that favour some directions, and more noise than was measured.
PRICES = torch.tensor([0, 0.3, *[0.01] * (2 * TURNS + 1), 0.05, 0.05, 0.002])


def expected(gains: Tensor) -> Tensor:
    """What would be measured of a photograph under each blur, from its gain on a grid twice as fine as a patch's."""
    return as_measured(gains * natural(*frequencies((gains.shape[-2],) * 2))).flatten(1)


class Evidence:
    """The spectrum of a picture's busiest places."""

    def __init__(self, picture: Tensor, known: Tensor, noise: Noise, step: int) -> None:
        """`picture` and `known` are `step` times smaller than the picture that `noise` describes."""
        shortest = min(picture.shape[-2:])
        self.side = side = SIDE if shortest >= 1.5 * SIDE else SIDE // 2 if shortest >= SIDE // 2 else SMALLEST
        self.samples = max(1, float(known.sum())) / side**2
        down, across = (each.flatten() for each in torch.broadcast_tensors(*frequencies((side, side))))
        radius = torch.hypot(down, across)
        self.used = (radius > 2.2 / side) & (radius < 0.5)
        self.radius = radius = radius[self.used]
        power = periodogram(to_opponent(known_patches(picture, known, side, 200))[:, 0]).flatten(1)[:, self.used]
        busiest = (power @ radius**2).topk(min(len(power), max(16, len(power) // 3))).indices
        # Added to both sides, so that what a file has dropped is not taken for blur.
        self.dropped = 0.3 * noise.dropped(radius / step)[0] / step**2 + LEAST**2
        self.power, self.noise = power[busiest].mean(0) + self.dropped, noise.added(radius / step)[0] / step**2
        angle, slope = torch.atan2(down, across)[self.used], (radius / 0.1).log()
        turns = [wave(times * angle) for times in range(2, 2 * TURNS + 1, 2) for wave in (torch.cos, torch.sin)]
        on_axis = (down * across == 0)[self.used]
        self.shapes = torch.stack([torch.ones_like(radius), slope, *turns, on_axis, slope * turns[0], slope * turns[1]])

    def misfits(self, spectra: Tensor, rough: bool = False) -> Tensor:
        """For each `expected` spectrum, the robust distance of its logarithm from the picture's, by Gauss-Newton.

        The true blur gets 0.03 to 0.1. `rough` leans on low frequencies, which forgive a size that is a little off.
        """
        shapes, weight = self.shapes, F.normalize(self.radius ** (-1 - rough), 1, 0)
        spectra = spectra[:, self.used] * (-STEEPER * shapes[1]).exp() + 1e-12
        lowest = F.normalize(weight * (self.radius < 2 * self.radius.min()), 1, 0)
        values = F.pad(((self.power / spectra).log() @ lowest)[:, None], (0, len(PRICES) - 1))
        pairs, change = (shapes[:, None] * shapes).flatten(0, 1).T, torch.zeros(())
        for _ in range(7):
            values = values + change.clamp(-2, 2)
            detail, noise = spectra * (values[:, :-1] @ shapes).exp(), self.noise * values[:, -1:].exp()
            model = detail + noise + self.dropped
            error, share, rest = (self.power / model).log(), detail / model, noise / model
            length = (1 + error**2).sqrt()
            seen, drowned = weight / length * share, weight / length * rest
            slope = torch.cat([seen * error @ shapes.T, (drowned * error).sum(1, True)], 1)
            inner = (seen * share @ pairs).unflatten(1, (len(shapes), -1))
            edge = torch.cat([drowned * share @ shapes.T, (drowned * rest).sum(1, True)], 1)
            curvature = torch.cat([torch.cat([inner, edge[:, None, :-1]], 1), edge[..., None]], 2)
            change = torch.linalg.solve(curvature + (PRICES + 1e-4).diag(), slope - PRICES * values)
        return (length - 1) @ weight + values**2 @ PRICES / 2

"""The papers' own models, which are Stable Diffusion's network with other meanings for its input and output."""

from collections.abc import Callable
from functools import partial

import torch
from comfy.model_sampling import CONST, EPS, ModelSamplingDiscrete, ModelSamplingDiscreteFlow
from torch import Tensor

WINDOWS, TIMESTEPS = 4, 1000


def _per_item(sigma: Tensor, like: Tensor) -> Tensor:
    return sigma.view(-1, *[1] * (like.ndim - 1))


class Reflowed(ModelSamplingDiscreteFlow, CONST):
    """InstaFlow and 2-Rectified Flow predict x0 - n, at timestep 1000 s."""

    def calculate_denoised(self, sigma: Tensor, output: Tensor, x: Tensor) -> Tensor:
        return x + _per_item(sigma, x) * output


class Piecewise(ModelSamplingDiscrete, EPS):
    """PeRFlow's state is a x0 + b n, where a and b are a diffusion's at the ends of four windows, and straight between.

    So it is a diffusion model with σ = b / a, and Euler's steps in σ are its own steps in t.
    """

    def __init__(self, as_ddim: bool) -> None:
        super().__init__()
        ends = self.sigmas[torch.linspace(-1, TIMESTEPS - 1, WINDOWS + 1).long().clamp(min=0)].double()
        a = (1 + ends**2) ** -0.5
        b, gain = ends * a, a[:-1] / a[1:]
        # A window ends at gain x + weight ε, for the x at its start. The two conventions differ in what ε is.
        weight = b[:-1] - gain * b[1:] if as_ddim else -(gain**2 - 1).sqrt()
        a[0], b[0] = 1, 0
        window = torch.arange(TIMESTEPS) * WINDOWS // TIMESTEPS
        done = window + 1 - torch.arange(1, TIMESTEPS + 1).double() * WINDOWS / TIMESTEPS
        now_a, now_b = (each[window + 1].lerp(each[window], done) for each in (a, b))
        # The way to the window's end from a state x, in units of the whole window, is of_x x + of_output ε.
        so_far = 1 + done * (gain[window] - 1)
        of_x, of_output = (gain[window] - 1) / so_far, weight[window] / so_far
        to_a, to_b = -a.diff()[window], -b.diff()[window]
        across = now_a * to_b - now_b * to_a  # the state and that way are two equations for x0 and n
        table = now_a, now_a * (to_b - now_b * of_x) / across, -now_b * of_output / across
        self.register_buffer("table", torch.stack(table).float())
        self.set_sigmas(now_b / now_a)

    def timestep(self, sigma: Tensor) -> Tensor:
        return super().timestep(sigma) + 1

    def sigma(self, timestep: Tensor) -> Tensor:
        return super().sigma(timestep - 1)

    def calculate_input(self, sigma: Tensor, x: Tensor) -> Tensor:
        return self._factors(sigma, x)[0] * x

    def calculate_denoised(self, sigma: Tensor, output: Tensor, x: Tensor) -> Tensor:
        _, of_x, of_output = self._factors(sigma, x)
        return of_x * x + of_output * output

    def _factors(self, sigma: Tensor, x: Tensor) -> list[Tensor]:
        return [_per_item(row, x) for row in self.table.to(x.device)[:, self.timestep(sigma) - 1]]


PAPER_MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "InstaFlow or 2-Rectified Flow": Reflowed,
    "PeRFlow": partial(Piecewise, False),
    "PeRFlow for SDXL": partial(Piecewise, True),
}

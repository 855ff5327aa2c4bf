"""A small 3D model with colour and density, fitted to pictures. It stays on the CPU, where a fit is repeatable."""

import torch
import torch.nn.functional as F
from torch import Tensor

SIDES = (1, 2, 4, 8, 16, 32, 64)
RAYS = 1024  # in each iteration, so that a fit costs the same for any number and size of views
RATE, COARSER_RATE = 0.1, 0.8  # of the level of 32, and times that for each level above it
FAINT = 1e-4  # Adam's epsilon. Voxels that few rays meet would otherwise move as fast as any, and speckle
GAIN, CLEAR = 8.0, 3.0  # density is softplus(GAIN v - CLEAR) for each 16th of a unit, so an empty grid is a thin haze
SHAPE_PRIOR = 0.1  # times that on colour: silhouettes are hard evidence, while any clash can be painted in


class Voxels:
    """A sum of grids, each twice as fine as the last. What the views do not settle is left to the coarse ones."""

    def __init__(self) -> None:
        self.levels: list[Tensor] = []
        self.dice = torch.Generator().manual_seed(0)

    def grid(self) -> Tensor:
        total, *finer = self.levels
        for level in finer:
            total = F.interpolate(total, scale_factor=2, mode="trilinear") + level
        return total

    def refine(self, side: int) -> None:
        self.levels += [
            torch.zeros(1, 4, each, each, each, requires_grad=True)
            for each in SIDES[len(self.levels) :]
            if each < 2 * side
        ]

    def optimiser(self, rate: float = RATE) -> torch.optim.Optimizer:
        groups = [{"params": [each], "lr": rate * COARSER_RATE ** (5 - at)} for at, each in enumerate(self.levels)]
        return torch.optim.Adam(groups, betas=(0.8, 0.95), eps=FAINT, fused=True)

    def roughness(self) -> Tensor:
        powers = torch.stack([level.shape[-1] * level.square().mean((0, 2, 3, 4)) for level in self.levels[1:]])
        return SHAPE_PRIOR * powers[:, 0].sum() + powers[:, 1:].mean(1).sum()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(self, views: Tensor, rays: Tensor, weights: Tensor, prior: float, iterations: int) -> None:
        """Goes on from the last fit, with voxels as fine as the pixels. `weights` has one value for each view."""
        self.refine(max(views.shape[-2:]))
        pixels, behind = (each.movedim(1, -1).flatten(1, 2) for each in (views, backdrop(views).expand_as(views)))
        optimiser, rays = self.optimiser(), rays.flatten(1, 2)
        for _ in range(iterations):
            view = torch.multinomial(weights, RAYS, replacement=True, generator=self.dice)
            drawn = view, torch.randint(pixels.shape[1], (RAYS,), generator=self.dice)
            error = _traced(self.grid(), rays[drawn], behind[drawn]) - pixels[drawn]
            optimiser.zero_grad()
            (error.square().mean() + prior * self.roughness()).backward()
            optimiser.step()

    def render(self, rays: Tensor, behind: Tensor) -> Tensor:
        grid, behind = self.grid(), behind[0].expand(-1, *rays.shape[1:3]).flatten(1).T
        pixels = torch.stack([_traced(grid, view.flatten(0, 1), behind) for view in rays])
        return pixels.mT.unflatten(2, rays.shape[1:3])


def backdrop(views: Tensor) -> Tensor:
    """A colour for each row, from the sides of the views. A turntable's floor and wall do not turn."""
    return torch.cat([views[..., :1], views[..., -1:]]).median(0, keepdim=True).values


def _traced(grid: Tensor, rays: Tensor, behind: Tensor) -> Tensor:
    """The colour of each ray, by volume rendering."""
    count = grid.shape[-1]
    points = rays[:, :1].lerp(rays[:, 1:], (torch.arange(count)[:, None] + 0.5) / count)
    values = F.grid_sample(grid, points[None, None], padding_mode="border", align_corners=False)[0, :, 0]
    density = F.softplus(GAIN * values[0] - CLEAR) * (32 / count) * (points.abs().amax(-1) < 1)
    light = (-F.pad(density.cumsum(-1), (1, 0))).exp()  # that is left, before each point and after the last
    return (-light.diff() * (values[1:] + 0.5)).sum(-1).T + light[:, -1:] * behind

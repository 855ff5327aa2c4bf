"""Takes a picture through a VAE in tiles that agree in colour.

A production VAE normalises its features over all that it is shown, so a tile of sky alone would come out in another
blue. Here each normalisation takes the whole picture's mean and variance. Those of a layer depend on the layers before
it, so they are found by going round the tiles a few times.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..steering.tiles import Tiles

ROUNDS = 4  # after three, a level or two can be left


class _SharedNorms(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.sums: list[dict[int, Tensor]] = []
        """For each layer and tile, its latest weighted sums of 1, x and x²."""

    def at(self, tile: int, weight: Tensor) -> _SharedNorms:
        self.tile, self.weight, self.layer = tile, weight, 0
        return self

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._normalised if func is F.group_norm and args[0].ndim > 3 else func)(*args, **kwargs or {})

    def _normalised(self, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
        share = F.interpolate(self.weight[None, None], x.shape[-2:]).flatten().to(x.device)
        values = x.float().reshape(len(x), groups, -1, len(share))
        mean, power = ((each @ share).mean(2) for each in (values, values.square()))
        self.sums += [{}] * (self.layer == len(self.sums))
        self.sums[self.layer][self.tile] = torch.stack([share.sum().expand_as(mean), mean, power])
        area, mean, power = torch.stack(list(self.sums[self.layer].values())).sum(0)[..., None, None]
        self.layer += 1
        mean, power = mean / area, power / area
        values = ((values - mean) * ((power - mean**2).clamp(min=0) + eps).rsqrt()).view(*x.shape[:2], -1)
        return (values if weight is None or bias is None else values * weight[:, None] + bias[:, None]).view_as(x).to(x)


def in_tiles(network: Callable[[Tensor], Tensor], values: Tensor, tiles: Tiles, before: int, after: int) -> Tensor:
    """`before` and `after` are the pixels along one element of the network's input and of its output."""
    norms = _SharedNorms()

    def parts() -> Iterator[Tensor]:
        for place, (box, weight) in enumerate(zip(tiles.boxes(before), tiles.weights(), strict=True)):
            with norms.at(place, weight):
                part = network(values[(..., *box)])
            yield part

    for _ in range(ROUNDS):
        whole = tiles.blended(parts(), after)
        if not norms.sums:
            break
    return whole

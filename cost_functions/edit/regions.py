"""The places that an edit changes, and what the model says about each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from ...steering.run import Denoiser, Run
from ..masks import held, union
from .disagreement import find_region
from .kinds import Kind


@dataclass(frozen=True)
class Region:
    mask: Tensor | None
    """None is found from the prompts."""
    source: object
    target: object
    """None is the sampler's positive prompt."""
    kind: Kind
    structure: float = 0.5
    strength: float = 1.0
    """The share of the steps, the last ones, in which it is free."""

    @property
    def detail(self) -> float:
        """The kind's at a `structure` of 0.5, none at 0, and all at 1."""
        usual = self.kind.detail
        return usual + (2 * self.structure - 1) * (1 - usual if self.structure > 0.5 else usual)


@dataclass
class Regions:
    """During one run."""

    regions: Sequence[Region]
    run: Run
    latent: Tensor
    masks: list[Tensor] = field(default_factory=list)
    """Over latent cells, once they are found."""

    def find(self, denoiser: Denoiser, x: Tensor) -> list[Tensor]:
        if not self.masks:
            self.masks = [
                find_region(denoiser, self.latent.expand_as(x), region.source, region.target)
                if region.mask is None
                else self.run.codec.cells(region.mask.to(x.device))
                for region in self.regions
            ]
            found = union(*(mask for mask, each in zip(self.masks, self.regions, strict=True) if each.mask is None))
            if found is not None:
                self.run.found(found)
        return self.masks

    def released(self, sigma: float) -> list[Tensor]:
        """How much of each cell is free at that step."""
        run, masks = self.run, []
        for region, cells in zip(self.regions, self.masks, strict=True):
            if region.mask is not None:
                cells = 1 - run.codec.cells(held(1 - region.mask.to(cells.device), run.noise_left(sigma)))
            masks.append(cells * run.share(1 - region.strength, 1, sigma, run.next_sigma(sigma)))
        return masks

    def answers(self, denoiser: Denoiser, x: Tensor, twin: Tensor, plain: bool = False) -> list[tuple[Tensor, Tensor]]:
        """Per region, D for its target at `x` and for its source at `twin`; then, if asked, the `plain` D twice.
        A prompt that recurs is asked once."""
        pairs = [((x, region.target), (twin, region.source)) for region in self.regions]
        pairs += [((x, None), (x, None))] * plain
        distinct = {tuple(map(id, query)): query for pair in pairs for query in pair}
        found = dict(zip(distinct, denoiser.ask(*distinct.values()), strict=True))
        return [(found[tuple(map(id, target))], found[tuple(map(id, source))]) for target, source in pairs]


def blend(changes: Sequence[Tensor], masks: Sequence[Tensor]) -> Tensor:
    total = sum(mask * change for mask, change in zip(masks, changes, strict=True))
    return total * reduce(torch.maximum, masks) / reduce(torch.add, masks).clamp(min=1e-6)

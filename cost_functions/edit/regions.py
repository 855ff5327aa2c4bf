"""The places that an edit changes, and what the model says about each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from ...steering.run import Denoiser, Run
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
        self.masks = self.masks or [
            find_region(denoiser, self.latent.expand_as(x), region.source, region.target, self.run.seed)
            if region.mask is None
            else self.run.codec.cells(region.mask.to(x.device))
            for region in self.regions
        ]
        return self.masks

    def answers(self, denoiser: Denoiser, x: Tensor, twin: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Per region, D for its target at `x` and for its source at `twin`. A prompt that recurs is asked once."""
        pairs = [((x, region.target), (twin, region.source)) for region in self.regions]
        distinct = {tuple(map(id, query)): query for pair in pairs for query in pair}
        found = dict(zip(distinct, denoiser.ask(*distinct.values()), strict=True))
        return [(found[tuple(map(id, target))], found[tuple(map(id, source))]) for target, source in pairs]


def blend(changes: Sequence[Tensor], masks: Sequence[Tensor]) -> Tensor:
    total = sum(mask * change for mask, change in zip(masks, changes, strict=True))
    return total / reduce(torch.add, masks).clamp(min=1)

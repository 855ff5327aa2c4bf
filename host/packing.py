"""Video with sound. A LATENT nests the two, and a sampler gets them flattened end to end, the picture first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def without_sound(latent: dict[str, Any]) -> dict[str, Any]:
    samples = latent["samples"]
    return latent | {"samples": samples.unbind()[0]} if samples.is_nested else latent


@dataclass(frozen=True)
class Packing:
    shapes: Sequence[torch.Size]
    """The host's `latent_shapes`."""

    @property
    def has_sound(self) -> bool:
        return len(self.shapes) > 1

    def picture(self, packed: Tensor) -> Tensor:
        return packed[..., : self._length].reshape(-1, *self.shapes[0][1:]) if self.has_sound else packed

    def with_picture(self, packed: Tensor, picture: Tensor) -> Tensor:
        if not self.has_sound:
            return picture
        return torch.cat([picture.reshape(len(packed), 1, -1), packed[..., self._length :]], -1)

    @property
    def _length(self) -> int:
        return self.shapes[0][1:].numel()

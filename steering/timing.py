"""How a video's frames are packed into latent frames, and cut into parts so that memory does not grow with it."""

from typing import NamedTuple

import torch
from torch import Tensor

OWN, CONTEXT = 6, 2  # latent frames in a segment, and those before it that a causal VAE must see


class Segment(NamedTuple):
    """A part of a video that passes through the VAE as a video of its own."""

    frames: slice
    latents: slice
    context: int
    """How many of its latent frames belong to the segment before."""


class Timing(NamedTuple):
    """The first latent frame holds one frame, and each later one `stride`."""

    frames: int = 1
    stride: int = 1

    @property
    def latents(self) -> int:
        return 1 - (1 - self.frames) // self.stride

    def padded(self, frames: Tensor) -> Tensor:
        """The last frame is repeated until the last latent frame is full."""
        missing = (1 - self.frames) % self.stride
        return torch.cat([frames, frames[-1:].expand(missing, -1, -1, -1)]) if missing else frames

    def grouped(self, planes: Tensor) -> Tensor:
        """The mean over each latent frame."""
        if self.frames == 1:
            return planes
        return torch.cat([planes[:1], self.padded(planes)[1:].unflatten(0, (-1, self.stride)).mean(1)])

    def of(self, segment: Segment) -> Timing:
        return Timing(segment.frames.stop - segment.frames.start, self.stride)

    def segments(self) -> list[Segment]:
        found = []
        for own in [0, *range(OWN + CONTEXT, self.latents, OWN)]:
            first = max(0, own - CONTEXT)
            end = min(first + OWN + CONTEXT, self.latents)
            frames = slice(self.stride * first, min(self.frames, self.stride * (end - 1) + 1))
            found.append(Segment(frames, slice(first, end), own - first))
        return found


ONE_FRAME = Timing()

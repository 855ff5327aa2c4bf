"""The host's VAEs as codecs of pictures and clips."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import comfy.model_management
import torch
import torch.nn.functional as F
from comfy.latent_formats import LatentFormat
from comfy.sd import VAE
from comfy.taesd.taesd import TAESD
from torch import Tensor

from ..steering.tiles import Tiles
from ..steering.timing import ONE_FRAME, Segment, Timing
from .gradients import linearised, pull_back_in_tiles
from .images import to_image, to_picture
from .tiling import in_tiles

SHARE = 0.7  # of the device's memory for one pass. A pass that needs more is tiled
BACKWARD_SIDE = 640  # a gradient through more pixels is taken in tiles, so that the model can stay on the device


def fold(values: Tensor) -> Tensor:
    """Lays the time axis, which video models give even to single pictures, along the batch."""
    return values.movedim(2, 1).flatten(0, 1) if values.ndim == 5 else values


def unfold(values: Tensor, frames: Sequence[int]) -> Tensor:
    """`frames` is the length of the time axis, or empty if there is none."""
    return values.unflatten(0, (-1, *frames)).movedim(1, 2) if frames else values


def timing_of(vae: VAE, frames: int) -> Timing:
    stride = vae.temporal_compression_decode() if vae.latent_dim == 3 else None
    if not stride or getattr(vae, "not_video", False):
        raise ValueError("This VAE is for still pictures. Switch video off, or use a video model such as Wan.")
    if [vae.upscale_ratio[0](count) for count in (1, 2, 9)] != [1, 1 + stride, 1 + 8 * stride]:
        raise ValueError("This VAE does not pack frames as Wan's does: one, and then equal groups.")
    return Timing(frames, stride)


def _pad(picture: Tensor, cell: int) -> Tensor:
    """Extends the right and bottom to whole cells. The host would crop, and off centre."""
    height, width = picture.shape[-2:]
    return F.pad(picture, (0, -width % cell, 0, -height % cell), mode="replicate")


def encode_stills(vae: VAE, picture: Tensor) -> Tensor:
    """The host's LATENT samples. One picture at a time, since a video VAE reads a batch as frames."""
    padded = _pad(picture.clamp(0, 1), vae.spacial_compression_encode())
    return torch.cat([vae.encode(to_image(item).contiguous()) for item in padded.split(1)]).float()


def encode_video(vae: VAE, frames: Tensor, timing: Timing) -> Tensor:
    padded = _pad(timing.padded(frames), vae.spacial_compression_encode()).clamp_(0, 1)
    return vae.encode(to_image(padded)).float()


def decode_frames(vae: VAE, samples: Tensor) -> Tensor:
    return to_picture(vae.decode(samples).flatten(0, -4), "decoded picture")


def redrawn(vae: VAE, picture: Tensor) -> Tensor:
    return decode_frames(vae, encode_stills(vae, picture))[..., : picture.shape[2], : picture.shape[3]]


class VaeCodec:
    """Calls the network itself: `VAE.decode` would move models about and copy to the CPU at every step."""

    def __init__(
        self,
        vae: VAE,
        latent_format: LatentFormat,
        size: torch.Size,
        cell: int | None = None,
        timing: Timing = ONE_FRAME,
    ) -> None:
        """`cell` is the real VAE's, for a tiny one: the host calls every tiny image autoencoder 8x, FLUX.2's too."""
        self.vae, self.format, self.size, self.timing = vae, latent_format, size, timing
        self.cell: int = cell or vae.spacial_compression_encode()
        # By the device's size, since what is free changes from run to run, and the picture would change with it.
        room = comfy.model_management.get_total_memory(vae.device) - comfy.model_management.extra_reserved_memory()
        self.tile = max(math.isqrt(int(SHARE * max(room, 0) / self._bytes_per_cell)), 256 // self.cell)
        """The side, in cells, of the largest square that one pass takes."""
        # The host's mapping to [0, 1] without its clamp, which would stop gradients.
        self.bias, half = vae.process_output(torch.tensor([0.0, 0.5])).tolist()
        self.gain: float = 2 * (half - self.bias)

    @property
    def _bytes_per_cell(self) -> float:
        vae, frames = self.vae, [self.timing.of(self.segments()[0]).latents] * (self.vae.latent_dim - 2)
        quoted = max(1, vae.memory_used_decode((1, vae.latent_channels, *frames, 64, 64), vae.vae_dtype) / 64**2)
        # For a tiny autoencoder, the host quotes a full-size 8x VAE's figure.
        return quoted * (self.cell / 8) ** 2 / 8 if isinstance(vae.first_stage_model, TAESD) else quoted

    @property
    def _backward_tile(self) -> int:
        return max(min(self.tile // 2, BACKWARD_SIDE // self.cell), 256 // self.cell)

    def memory(self, has_gradients: bool) -> float:
        """The bytes that one pass needs. With gradients, a pass of half the side needs as many."""
        cells = self.size.numel() / self.cell**2
        return self._bytes_per_cell * max(
            min(self.tile**2, cells), 4 * has_gradients * min(self._backward_tile**2, cells)
        )

    def for_part(self, size: torch.Size) -> VaeCodec:
        return VaeCodec(self.vae, self.format, size, self.cell, timing=self.timing)

    def for_item(self, item: int) -> VaeCodec:
        return self

    def segments(self) -> list[Segment]:
        return self.timing.segments()

    def for_segment(self, segment: Segment) -> VaeCodec:
        return VaeCodec(self.vae, self.format, self.size, self.cell, timing=self.timing.of(segment))

    def from_samples(self, samples: Tensor) -> Tensor:
        """The host's latent in the model's scale, folded."""
        return fold(self.format.process_in(samples))

    def encode(self, picture: Tensor) -> Tensor:
        def network(tile: Tensor) -> Tensor:
            image = self.vae.vae_encode_crop_pixels(to_image(self.timing.padded(tile)))  # adds alpha, if that is needed
            values = self.vae.process_input(self._with_time(image.movedim(-1, 1)))
            return self.from_samples(self.vae.first_stage_model.encode(self._prepare(values)).float())

        return self._run(network, _pad(picture, self.cell), self.timing.frames, 1, self.cell)

    def decode(self, latent: Tensor) -> Tensor:
        def network(tile: Tensor) -> Tensor:
            samples = self.format.process_out(self._with_time(tile))
            frames = fold(self.vae.first_stage_model.decode(self._prepare(samples)))
            return frames[: self.timing.frames, :3].float() * self.gain + self.bias

        return self._run(network, latent, self.timing.latents, self.cell, 1)[..., : self.size[0], : self.size[1]]

    def linearised(self, latent: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        side = self._backward_tile
        if len(latent) * latent.shape[-2] * latent.shape[-1] <= side**2:
            return linearised(self.decode, latent)
        return self.decode(latent), partial(pull_back_in_tiles, self, latent, side)

    def cells(self, plane: Tensor) -> Tensor:
        return self.timing.grouped(F.avg_pool2d(_pad(plane, self.cell), self.cell))

    def _with_time(self, item: Tensor) -> Tensor:
        return unfold(item, [len(item)] * (self.vae.latent_dim - 2))

    def _prepare(self, values: Tensor) -> Tensor:
        values = values.to(self.vae.device, self.vae.vae_dtype)
        return values if values.ndim == 5 else values.contiguous(memory_format=torch.channels_last)

    def _run(self, network: Callable[[Tensor], Tensor], values: Tensor, frames: int, before: int, after: int) -> Tensor:
        """An item of that many frames at a time. `before` and `after` are as for `in_tiles`."""

        def checked(part: Tensor) -> Tensor:
            comfy.model_management.throw_exception_if_processing_interrupted()
            return network(part).to(values.device)

        size, area = torch.Size(before * side for side in values.shape[-2:]), (self.tile * self.cell) ** 2
        if size.numel() <= area or values.requires_grad:
            return torch.cat([checked(item) for item in values.split(frames)])
        tiles = Tiles.of(size, area, self.cell)
        return torch.cat([in_tiles(checked, item, tiles, before, after) for item in values.split(frames)])

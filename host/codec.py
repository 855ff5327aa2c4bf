"""The host's VAEs as codecs of still pictures."""

import math
from collections.abc import Callable
from functools import partial

import comfy.model_management
import comfy.utils
import torch
import torch.nn.functional as F
from comfy.latent_formats import LatentFormat
from comfy.sd import VAE
from comfy.taesd.taesd import TAESD
from torch import Tensor

from .gradients import linearised, pull_back_in_tiles
from .images import to_image, to_picture

MEMORY_BUDGET = 1.2e9  # bytes for one pass between steps; a pass that needs more is tiled


def still(values: Tensor) -> Tensor:
    """Drops the time axis that video models give even to single pictures."""
    return values[:, :, 0] if values.ndim == 5 else values


def _pad(picture: Tensor, cell: int) -> Tensor:
    """Extends the right and bottom to whole cells. The host would crop, and off centre."""
    height, width = picture.shape[-2:]
    return F.pad(picture, (0, -width % cell, 0, -height % cell), mode="replicate")


def encode_stills(vae: VAE, picture: Tensor) -> Tensor:
    """The host's LATENT samples. One picture at a time, since a video VAE reads a batch as frames."""
    padded = _pad(picture.clamp(0, 1), vae.spacial_compression_encode())
    return torch.cat([vae.encode(to_image(item).contiguous()) for item in padded.split(1)]).float()


def decode_stills(vae: VAE, samples: Tensor) -> Tensor:
    return to_picture(vae.decode(samples).flatten(0, -4), "decoded picture")


class VaeCodec:
    """Calls the network itself: `VAE.decode` would move models about and copy to the CPU at every step."""

    def __init__(
        self,
        vae: VAE,
        latent_format: LatentFormat,
        size: torch.Size,
        cell: int | None = None,
        budget: float | None = None,
    ) -> None:
        """`cell` is the real VAE's, for a tiny one: the host calls every tiny image autoencoder 8x, FLUX.2's too."""
        self.vae, self.format, self.size = vae, latent_format, size
        self.cell: int = cell or vae.spacial_compression_encode()
        self.tile = self._largest_tile(budget or MEMORY_BUDGET)
        # The host's mapping to [0, 1] without its clamp, which would stop gradients.
        self.bias, half = vae.process_output(torch.tensor([0.0, 0.5])).tolist()
        self.gain: float = 2 * (half - self.bias)

    def _largest_tile(self, budget: float) -> int:
        """The side, in cells, of the largest square that fits in memory."""
        vae = self.vae
        per_cell = (
            vae.memory_used_decode((1, vae.latent_channels, *[1] * (vae.latent_dim - 2), 64, 64), vae.vae_dtype) / 64**2
        )
        if isinstance(vae.first_stage_model, TAESD):
            per_cell *= (self.cell / 8) ** 2 / 8  # the host quotes a full-size 8x VAE's figure for it
        budget = min(budget, comfy.model_management.get_free_memory(vae.device))
        return max(math.isqrt(int(budget / max(per_cell, 1))), 256 // self.cell)

    def for_part(self, size: torch.Size) -> "VaeCodec":
        return VaeCodec(self.vae, self.format, size, self.cell)

    def from_samples(self, samples: Tensor) -> Tensor:
        """The host's latent in the model's scale, without its time axis."""
        return still(self.format.process_in(samples))

    def encode(self, picture: Tensor) -> Tensor:
        def network(tile: Tensor) -> Tensor:
            return self.from_samples(
                self.vae.first_stage_model.encode(self._prepare(self.vae.process_input(tile))).float()
            )

        return self._run(network, _pad(picture, self.cell), self.cell, 1, self.vae.latent_channels)

    def decode(self, latent: Tensor) -> Tensor:
        def network(tile: Tensor) -> Tensor:
            samples = still(self.format.process_out(tile[:, :, None] if self.format.latent_dimensions == 3 else tile))
            return (
                still(self.vae.first_stage_model.decode(self._prepare(samples)))[:, :3].float() * self.gain + self.bias
            )

        return self._run(network, latent, 1, self.cell, 3)[..., : self.size[0], : self.size[1]]

    def linearised(self, latent: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        side = max(self.tile // 2, 256 // self.cell)  # a backward pass needs several times the memory
        if len(latent) * latent.shape[-2] * latent.shape[-1] <= side**2:
            return linearised(self.decode, latent)
        return self.decode(latent), partial(pull_back_in_tiles, self, latent, side)

    def cells(self, plane: Tensor) -> Tensor:
        return F.avg_pool2d(_pad(plane, self.cell), self.cell)

    def _prepare(self, values: Tensor) -> Tensor:
        values = values.to(self.vae.device, self.vae.vae_dtype)
        return values[:, :, None] if self.vae.latent_dim == 3 else values.contiguous(memory_format=torch.channels_last)

    def _run(
        self, network: Callable[[Tensor], Tensor], values: Tensor, cell_in: int, cell_out: int, channels: int
    ) -> Tensor:
        comfy.model_management.throw_exception_if_processing_interrupted()
        side, device = self.tile * cell_in, values.device
        if values.shape[-2] * values.shape[-1] <= side**2 or values.requires_grad:  # the host's tiler stops gradients
            return torch.cat([network(item).to(device) for item in values.split(1)])
        return comfy.utils.tiled_scale(
            values, network, side, side, self.tile // 8 * cell_in, cell_out / cell_in, channels, device
        )

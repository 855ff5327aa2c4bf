"""The tiny autoencoder that takes the real VAE's place between steps."""

import copy
import logging
from functools import cached_property
from pathlib import Path

import folder_paths
import torch
import torch.nn.functional as F
from comfy.latent_formats import LatentFormat
from comfy.sd import VAE
from nodes import VAELoader
from torch import Tensor

from ..steering.timing import Segment
from .codec import VaeCodec, decode_frames, encode_stills
from .guidance import Canvas

PROBE = 8  # cells along the side of the picture that both are tried on
TOLERANCE = 0.08  # the mean error in its cells' colours, beyond which the two do not share a latent space


def find_tiny_vae(latent_format: LatentFormat, vae: VAE) -> VAE | None:
    """The one for this family in models/vae_approx, if it is there and reads the real VAE's latents."""
    wanted = (latent_format.taesd_decoder_name or "").removesuffix("_decoder")
    # VAELoader lists a pair of files under their common name, and a video model's single file under its own.
    names = {wanted, *(name for name in folder_paths.get_filename_list("vae_approx") if Path(name).stem == wanted)}
    installed = sorted(names.intersection(VAELoader.INPUT_TYPES()["required"]["vae_name"][0]))
    if not installed or vae.latent_channels != latent_format.latent_channels:
        return None
    (tiny,) = VAELoader().load_vae(installed[0])
    cell, colours = vae.spacial_compression_encode(), torch.rand(1, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    probe = F.interpolate(colours, PROBE * cell, mode="bilinear")
    if F.avg_pool2d(decode_frames(tiny, encode_stills(vae, probe)) - probe, cell).abs().mean() < TOLERANCE:
        return tiny
    logging.warning("FlowChef: %s does not read this VAE's latents, so the VAE itself is used.", installed[0])
    return None


class StandInCodec(VaeCodec):
    """A tiny autoencoder, tinted to agree with the real VAE on a canvas, so that it shifts no colours.

    Its encoder needs no correction, since constraints use only differences of encodings.
    """

    def __init__(self, tiny: VAE, latent_format: LatentFormat, canvas: Canvas, cell: int) -> None:
        super().__init__(tiny, latent_format, canvas.picture.shape[-2:], cell, timing=canvas.timing)
        self.canvas = canvas

    def for_item(self, item: int) -> VaeCodec:
        own = copy.copy(self)
        own.tint = self.tint[item % len(self.tint), None]
        return own

    def for_segment(self, segment: Segment) -> VaeCodec:
        picture, samples = self.canvas.picture[segment.frames], self.canvas.samples[:, :, segment.latents]
        return StandInCodec(self.vae, self.format, Canvas(picture, samples, self.timing.of(segment)), self.cell)

    @cached_property
    def tint(self) -> Tensor:
        picture, samples = (part.to(self.vae.device) for part in (self.canvas.picture, self.canvas.samples))
        error = picture.clamp(0, 1) - super().decode(self.from_samples(samples))
        smooth = F.interpolate(F.avg_pool2d(error, self.cell, ceil_mode=True), scale_factor=self.cell, mode="bilinear")
        return smooth[..., : self.size[0], : self.size[1]]

    def decode(self, latent: Tensor) -> Tensor:
        return super().decode(latent) + self.tint.to(latent.device)

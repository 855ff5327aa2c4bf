"""The tiny autoencoder that takes the real VAE's place between steps."""

import logging
from functools import cached_property
from pathlib import Path

import folder_paths
import torch.nn.functional as F
from comfy.latent_formats import LatentFormat
from comfy.sd import VAE
from nodes import VAELoader
from torch import Tensor

from .codec import VaeCodec, decode_stills
from .guidance import Target

PROBE = 16  # cells along the side of the corner that is compared
TOLERANCE = 0.08  # the mean error in its cells' colours, beyond which the two do not share a latent space


def find_tiny_vae(latent_format: LatentFormat, target: Target) -> VAE | None:
    """The one for this family in models/vae_approx, if it is there and reads the real VAE's latents."""
    wanted = (latent_format.taesd_decoder_name or "").removesuffix("_decoder")
    # VAELoader lists a pair of files under their common name, and a video model's single file under its own.
    names = {wanted, *(name for name in folder_paths.get_filename_list("vae_approx") if Path(name).stem == wanted)}
    installed = sorted(names.intersection(VAELoader.INPUT_TYPES()["required"]["vae_name"][0]))
    if not installed or target.samples.shape[1] != latent_format.latent_channels:
        return None
    (tiny,) = VAELoader().load_vae(installed[0])
    cell = target.vae.spacial_compression_encode()
    expected = target.goal.guess[:1, :, : PROBE * cell, : PROBE * cell]
    decoded = decode_stills(tiny, target.samples[:1, ..., :PROBE, :PROBE])[
        ..., : expected.shape[2], : expected.shape[3]
    ]
    if F.avg_pool2d(decoded - expected, cell, ceil_mode=True).abs().mean() < TOLERANCE:
        return tiny
    logging.warning("FlowChef: %s does not read this VAE's latents, so the VAE itself is used.", installed[0])
    return None


class StandInCodec(VaeCodec):
    """A tiny autoencoder, tinted to agree with the real VAE on the target's guess, so that it shifts no colours.

    Its encoder needs no correction, since costs use only differences of encodings.
    """

    def __init__(self, tiny: VAE, latent_format: LatentFormat, target: Target) -> None:
        # The real VAE's cell, since the host calls every tiny image autoencoder 8x, FLUX.2's 16x one too.
        super().__init__(tiny, latent_format, target.goal.guess.shape[-2:], target.vae.spacial_compression_encode())
        self.target = target

    @cached_property
    def tint(self) -> Tensor:
        guess, samples = (part.to(self.vae.device) for part in (self.target.goal.guess, self.target.samples))
        error = guess.clamp(0, 1) - super().decode(self.from_samples(samples))
        smooth = F.interpolate(self.cells(error), scale_factor=self.cell, mode="bilinear")
        return smooth[..., : self.size[0], : self.size[1]]

    def decode(self, latent: Tensor) -> Tensor:
        return super().decode(latent) + self.tint.to(latent.device)

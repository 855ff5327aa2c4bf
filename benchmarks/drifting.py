"""A stand-in for an instruction editor: a trained model that is made to draw a known edit with a known drift."""

import random
from dataclasses import dataclass
from typing import Any

import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..cost_functions.hold.drift import inverse, warped
from ..cost_functions.resample import blur
from ..host.codec import encode_stills
from .rig import Rig

FREEDOM = 0.05  # the variance of the latent that is left to the model's own prior


@dataclass(frozen=True)
class DriftingEdit:
    region: Tensor
    paint: Tensor
    warp: Tensor
    gain: Tensor
    offset: Tensor

    @classmethod
    def draw(cls, seed: int, height: int, width: int) -> DriftingEdit:
        """A disc is repainted. The picture moves by up to 3%, zooms by up to 4%, and is tinted by up to 6%."""
        dice = random.Random(seed)

        def spread(size: float, count: int) -> Tensor:
            return torch.tensor([dice.uniform(-size, size) for _ in range(count)])

        down, across = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")
        centre = spread(0.55, 2)
        disc = ((down - centre[0]) ** 2 + (across - centre[1]) ** 2 < 0.3**2).float()[None, None]
        warp = torch.cat([torch.diag(1 + spread(0.03, 1) + spread(0.01, 2)), spread(0.06, 2)[:, None]], 1)
        paint, gain, offset = (0.5 + spread(0.5, 3), 1 + spread(0.06, 3), spread(0.02, 3))
        return cls(disc, paint[:, None, None], warp, gain[:, None, None], offset[:, None, None])

    def intended(self, picture: Tensor) -> Tensor:
        """The disc in a new colour, with its texture kept."""
        return picture.lerp((picture - 0.7 * (blur(picture, 4) - self.paint)).clamp(0, 1), self.region)

    def drifted(self, picture: Tensor) -> Tensor:
        return warped(picture, self.warp)[0] * self.gain + self.offset

    def undrifted(self, picture: Tensor) -> Tensor:
        return warped((picture - self.offset) / self.gain, inverse(self.warp))[0]

    def editor(self, rig: Rig, intended: Tensor) -> ModelPatcher:
        drifted = self.drifted(intended)
        wanted, model = rig.model.model.process_latent_in(encode_stills(rig.vae, drifted)), rig.model.clone()

        def towards_the_edit(args: dict[str, Any]) -> Tensor:
            sigma = float(args["sigma"][0])
            return args["denoised"].lerp(
                wanted.to(args["denoised"]), sigma**2 / (sigma**2 + (1 - sigma) ** 2 * FREEDOM)
            )

        model.set_model_sampler_post_cfg_function(towards_the_edit)
        return model

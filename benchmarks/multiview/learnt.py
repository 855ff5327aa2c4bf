"""A small model of the solids in the demo VAE's latents. It can be told the body, and the side that it is seen from.

It is never told the cap, the knob or the sizes, so its views disagree on those, as Zero123's do on what is hidden.
"""

import math
import random
from pathlib import Path
from typing import Any

import comfy.sd
import torch
import torch.nn.functional as F
from comfy.latent_formats import SD3
from comfy.model_patcher import ModelPatcher
from safetensors.torch import save_file
from torch import Tensor

from ...demo.training import flow
from ...host.codec import encode_stills
from .solids import PAINTS, SHAPES, Solid

SIDE, PICTURES, STEPS, BATCH = 64, 8000, 5000, 64
BODY = len(SHAPES) + len(PAINTS)


def description(solid: Solid, azimuth: float | None) -> Tensor:
    """The body's shape and paint, and then the camera's angle from the knob."""
    body, _, knob = solid.parts
    turn = math.radians(azimuth or 0) - math.atan2(knob.centre[0], knob.centre[2])
    told = F.one_hot(torch.tensor([body.shape, len(SHAPES) + body.paint]), BODY).sum(0)
    return torch.cat([told, torch.tensor([math.sin(turn), math.cos(turn)]) * (azimuth is not None)])


def conditioning(descriptions: Tensor) -> list[Any]:
    return [[descriptions[:, None], {"pooled_output": descriptions}]]


def load(vae: comfy.sd.VAE, folder: Path) -> ModelPatcher:
    """Trains it first, if the folder does not hold it."""
    if not (file := folder / "solids.safetensors").exists():
        save_file(_trained(vae, folder / "solids.pt").state_dict(), file)
    return comfy.sd.load_diffusion_model(str(file))


def _trained(vae: comfy.sd.VAE, checkpoint: Path) -> torch.nn.Module:
    dice = random.Random(0)
    torch.manual_seed(0)
    views = [(Solid.drawn(10_000 + seed), dice.uniform(0, 360)) for seed in range(PICTURES)]
    latents = SD3().process_in(torch.cat([encode_stills(vae, solid.seen([turn], SIDE)) for solid, turn in views])).cpu()
    prompts = torch.stack([description(*view) for view in views])

    def batch() -> tuple[Tensor, Tensor]:
        items, is_told = torch.randint(PICTURES, (BATCH,)), torch.rand(BATCH, 2) > 0.3
        return latents[items], prompts[items] * is_told.repeat_interleave(torch.tensor([BODY, 2]), 1)

    with torch.enable_grad():
        flow.learn(model := flow.network(BODY + 2, SIDE // 16), batch, STEPS, checkpoint)
    return model

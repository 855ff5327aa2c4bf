"""How well a result meets each goal."""

from typing import Any

import torch
from comfy.sd import VAE
from torch import Tensor

from ..cost_functions.colour import luma
from ..cost_functions.resample import centred
from ..steering.goal import Verdict
from ..steering.soft import SoftGoal, Taken
from .decode import finishing, resolved
from .encoders import ready
from .gradients import gradients
from .guidance import Guidance
from .images import to_image
from .packing import without_sound

MISS = torch.tensor([1.0, 0.1, 0.1])[:, None, None]


def report(guidance: Guidance, vae: VAE, latent: dict[str, Any]) -> tuple[Tensor, str]:
    """For each picture and each goal, the picture in grey with the misses in red, and a line of text.

    Each goal is judged before the decode puts it right, since that shows what the steering did.
    """
    guidance = resolved(guidance, latent := without_sound(latent))
    *stages, (_, final) = finishing(guidance, vae, latent["samples"])
    verdicts: list[list[Verdict]] = [[] for _ in final]
    taken: list[Taken] = [[] for _ in final]
    for link, pictures in stages:
        assert link
        for network in link.networks:
            ready(network)
        with gradients():
            goal, pictures = link.goal, pictures.expand(len(final), -1, -1, -1)
            own = goal.reports(pictures, taken) if isinstance(goal, SoftGoal) else goal.reports(pictures)
        for item, verdict in enumerate(own):
            verdicts[item].append(verdict)
    maps, lines = [], []
    for item, picture in enumerate(final.split(1)):
        for text, misses, _, shown in verdicts[item]:
            maps.append(luma(picture).cpu().lerp(MISS, 0.8 * centred(misses, final.shape[-2:]).cpu().clamp(0, 1)))
            maps += [] if shown is None else [shown]
            lines.append(f"{'Crop' if guidance.stitch else 'Picture'} {item + 1}. " * (len(final) > 1) + text)
    lines += [f"{link.goal.name} did not act: {link.idle}." for link in guidance.links if not link.strength]
    return to_image(torch.cat(maps) if maps else final).cpu(), "\n".join(lines) or "No goal is connected."

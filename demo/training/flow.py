"""Trains the demo flow model: the host's own SD3 network, three blocks deep, conditioned on a class."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from comfy.ldm.modules.diffusionmodules.mmdit import MMDiT, get_2d_sincos_pos_embed_torch
from safetensors.torch import save_file
from torch import Tensor, nn

from .. import CLASSES, MODEL, SIZE
from .muon import train

STEPS, BATCH, DEPTH = 7000, 48, 3
GRID = SIZE // 16
REPEATS = 9  # the learnt positions are tiled, so that pictures up to 1152 px run at all


def network(features: int, grid: int) -> nn.Module:
    """For prompts of that many numbers, and pictures of `grid` tokens a side."""
    width = 64 * DEPTH
    context = {"target": "torch.nn.Linear", "params": {"in_features": features, "out_features": width}}
    model = MMDiT(
        input_size=None,
        in_channels=16,
        depth=DEPTH,
        adm_in_channels=features,
        context_embedder_config=context,
        num_patches=grid**2,
        pos_embed_max_size=grid,
        operations=nn,
    )
    del model.pos_embed
    model.pos_embed = nn.Parameter(get_2d_sincos_pos_embed_torch(width, grid, grid).reshape(1, -1, width).clone())
    for name, parameter in model.named_parameters():
        if "adaLN" in name or "final_layer" in name:
            nn.init.zeros_(parameter)
    return model


def learn(model: nn.Module, batch: Callable[[], tuple[Tensor, Tensor]], steps: int, checkpoint: Path) -> None:
    """`batch` draws latents and their prompts."""

    def loss() -> Tensor:
        clean, prompt = batch()
        sigma, noise = torch.sigmoid(0.5 + 1.2 * torch.randn(len(clean))), torch.randn_like(clean)
        velocity = model(clean.lerp(noise, sigma[:, None, None, None]), 1000 * sigma, prompt, prompt[:, None])
        return F.mse_loss(velocity, noise - clean)

    matrices = [p for name, p in model.named_parameters() if "x_block" in name and "adaLN" not in name and p.ndim == 2]
    train(model, matrices, loss, steps, 3e-3, checkpoint)


def main(work: Path) -> None:
    torch.manual_seed(0)
    latents = torch.load(work / "latents.pt", weights_only=True)
    model = network(len(CLASSES), GRID)

    def batch() -> tuple[Tensor, Tensor]:
        label = torch.randint(len(CLASSES), (BATCH,))
        clean = latents[label, torch.randint(latents.shape[1], (BATCH,))].contiguous()
        return clean, F.one_hot(label, len(CLASSES)) * (torch.rand(BATCH, 1) > 0.12).float()

    learn(model, batch, STEPS, work / "flow.pt")
    weights = model.state_dict()
    weights["pos_embed"] = weights["pos_embed"].unflatten(1, (GRID, GRID)).repeat(1, REPEATS, REPEATS, 1).flatten(1, 2)
    save_file({key: value.half().contiguous() for key, value in weights.items()}, MODEL)

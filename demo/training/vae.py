"""Trains the demo VAE from scratch, in SD3's latent space: its encoder is regressed on a teacher's latents."""

from pathlib import Path

import torch
import torch.nn.functional as F
from comfy.taesd.taesd import TAESD
from kornia.losses import ssim_loss
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from .. import VAE
from .muon import train

STEPS, BATCH, CROP, CROPS = 6000, 8, 64, 9600
LEVELS = [(16, 1), (32, 1), (64, 1), (64, 3)]  # width and blocks, from full resolution down


def conv(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(conv(width, width), nn.ReLU(), conv(width, width), nn.ReLU(), conv(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.conv(x)).relu()


def blocks(level: int) -> list[nn.Module]:
    width, count = LEVELS[level]
    return [Block(width) if i < count else nn.Identity() for i in range(3 if level else 1)]


class Narrow(nn.Module):
    """TAESD with fewer channels and blocks where they cost most. Padded with zeros, it is a TAESD."""

    def __init__(self) -> None:
        super().__init__()
        widths = [width for width, _ in LEVELS]
        encoder = [conv(3, widths[0]), *blocks(0)]
        for level in (1, 2, 3):
            encoder += [conv(widths[level - 1], widths[level], 2, bias=False), *blocks(level)]
        decoder = [nn.Identity(), conv(16, widths[3]), nn.ReLU()]
        for level in (3, 2, 1):
            decoder += [*blocks(level), nn.Upsample(scale_factor=2), conv(widths[level], widths[level - 1], bias=False)]
        self.taesd_encoder = nn.Sequential(*encoder, conv(widths[3], 16))
        self.taesd_decoder = nn.Sequential(*decoder, *blocks(0), conv(widths[0], 3))
        self.to(memory_format=torch.channels_last)

    def as_taesd(self) -> dict[str, Tensor]:
        weights = {key: torch.zeros_like(value) for key, value in TAESD(latent_channels=16).state_dict().items()}
        for key, value in self.state_dict().items():
            weights[key][tuple(map(slice, value.shape))] = value
        halves = {key: value.half() for key, value in weights.items()}
        return halves | {"vae_scale": torch.tensor(1.5305), "vae_shift": torch.tensor(0.0609)}


@torch.no_grad()
def encode(encoder: nn.Module, pictures: Tensor) -> Tensor:
    encoder.to(memory_format=torch.channels_last)
    return torch.cat([encoder(part.contiguous(memory_format=torch.channels_last) / 255) for part in pictures.split(4)])


def main(teacher_weights: Path, work: Path) -> None:
    torch.manual_seed(0)
    pictures = torch.load(work / "pictures.pt", weights_only=True)
    flat = pictures.flatten(0, 1)
    corners = torch.randint(flat.shape[-1] - CROP + 1, (CROPS, 2))
    chosen = torch.randperm(len(flat))[:CROPS]
    crops = torch.stack([flat[i, :, y : y + CROP, x : x + CROP] for i, (y, x) in zip(chosen, corners, strict=True)])
    teacher = TAESD(latent_channels=16)
    teacher.load_state_dict(load_file(teacher_weights))
    targets = encode(teacher.taesd_encoder, crops)
    student = Narrow()

    def loss() -> Tensor:
        index = torch.randint(CROPS, (BATCH,))
        picture = crops[index].contiguous(memory_format=torch.channels_last) / 255
        latent = student.taesd_encoder(picture)
        mixed = torch.cat([targets[index[:2]], latent[2:]])  # the decoder learns to read both encoders
        decoded = student.taesd_decoder(3 * torch.tanh(mixed / 3))
        likeness = 4 * F.l1_loss(decoded, picture) + ssim_loss(decoded, picture, 5)
        return likeness + 0.5 * F.mse_loss(latent, targets[index])

    matrices = [p for p in student.parameters() if p.ndim == 4 and min(p.shape[:2]) > 3]
    train(student, matrices, loss, STEPS, 2e-3, work / "vae.pt")
    save_file(student.as_taesd(), VAE)
    torch.save(encode(student.taesd_encoder, flat).unflatten(0, pictures.shape[:2]), work / "latents.pt")

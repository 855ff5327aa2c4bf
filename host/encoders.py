"""The networks that judge soft goals, as the host keeps them in memory."""

import math
from dataclasses import dataclass
from typing import Any

import comfy.model_management
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn
from torchvision.transforms.functional import normalize

from ..networks.dino import EARLY
from ..networks.files import read_network
from .installed import detector, locate, substitutes


@dataclass(frozen=True)
class Encoder:
    """The value on a FLOWCHEF_ENCODER socket."""

    name: str
    network: Any

    @classmethod
    def load(cls, name: str) -> Encoder:
        return cls(name, hosted(read_network(locate(name), detector())))

    def as_kind(self, *kinds: type) -> Any:
        """The network, loaded on its device."""
        if not isinstance(self.network, kinds):
            needed = " or ".join(getattr(kind, "KIND", "") for kind in kinds)
            raise ValueError(f"{self.name} is {self.network.KIND}, but this node needs {needed}.{substitutes(*kinds)}")
        return ready(self.network)


class _WholePatcher(ModelPatcher):
    """Short of memory, the host would leave layers on the CPU, but only its own kind can be streamed from there."""

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, **options: Any) -> Any:
        return super().partially_load(device_to, 2 * self.model_size(), **options)


def hosted(network: nn.Module) -> nn.Module:
    """Gives it the `patcher` by which the host loads and offloads it."""
    devices = comfy.model_management.get_torch_device(), comfy.model_management.vae_offload_device()
    vars(network)["patcher"] = _WholePatcher(nn.Sequential(network), *devices)
    return network


def ready(network: Any) -> Any:
    comfy.model_management.load_models_gpu([network.patcher])
    return network


class ClipVision:
    """The host's CLIP_VISION as a source of textures. Its own preprocessing rounds, and so has no gradient."""

    def __init__(self, clip_vision: Any) -> None:
        if clip_vision.image_size <= 0:
            raise ValueError("This CLIP_VISION model has no fixed picture size. Use a CLIP, SigLIP or DINOv2 one.")
        self.clip, self.patcher = clip_vision, clip_vision.patcher
        blocks = next(each for each in clip_vision.model.modules() if isinstance(each, nn.ModuleList))
        self.block = math.ceil(EARLY * len(blocks)) - 1

    def side(self, pixels: float) -> int:
        return int(self.clip.image_size)

    def textures(self, picture: Tensor) -> Tensor:
        pixels = normalize(picture, self.clip.image_mean, self.clip.image_std).to(self.patcher.load_device)
        tokens = self.clip.model(pixel_values=pixels, intermediate_output=self.block)[1].to("cpu", torch.float32)
        return tokens[:, -(math.isqrt(tokens.shape[1]) ** 2) :]

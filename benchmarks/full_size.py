"""Stand-ins with the size and the cost of Flux.1 and its VAE, which are not to be had without an account."""

from pathlib import Path
from typing import Any

import comfy.ops
import torch
import torch.nn.functional as F
from comfy.ldm.flux.model import Flux, FluxParams
from comfy.ldm.models.autoencoder import AutoencodingEngine
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor

FLUX: dict[str, Any] = {"in_channels": 16, "out_channels": 16, "vec_in_dim": 768, "context_in_dim": 4096}
FLUX |= {"hidden_size": 3072, "num_heads": 24, "depth": 19, "depth_single_blocks": 38, "theta": 10000, "patch_size": 2}
FLUX |= {"axes_dim": [16, 56, 56], "mlp_ratio": 4.0, "qkv_bias": True, "guidance_embed": True, "txt_ids_dims": []}


def flux_autoencoder() -> torch.nn.Module:
    half: dict[str, Any] = {
        "double_z": True,
        "z_channels": 16,
        "resolution": 256,
        "in_channels": 3,
        "out_ch": 3,
        "ch": 128,
    }
    half |= {"ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": []}
    return AutoencodingEngine(
        encoder_config={"target": "comfy.ldm.modules.diffusionmodules.model.Encoder", "params": half},
        decoder_config={"target": "comfy.ldm.modules.diffusionmodules.model.Decoder", "params": half},
        regularizer_config={"target": "comfy.ldm.models.autoencoder.DiagonalGaussianRegularizer"},
    )


def save_flux(path: Path) -> None:
    """Random weights, with an output so faint that a picture under light noise stays recognisable."""
    options = {name: value for name, value in FLUX.items() if name in FluxParams.__annotations__}  # hosts differ
    network = Flux(**options, device="meta", operations=comfy.ops.disable_weight_init)

    def drawn(name: str, like: Tensor) -> Tensor:
        spread = like[0].numel() ** -0.5 if like.ndim > 1 else 0.1
        values = torch.randn(like.shape, dtype=torch.bfloat16, device="cuda")
        return (values * spread * (0.02 if name.startswith("final_layer.linear") else 1)).cpu()

    save_file({name: drawn(name, like) for name, like in network.state_dict().items()}, path)


def save_vae(path: Path) -> None:
    """Stable Diffusion's trained VAE has the layers of Flux's. Its 4 latent channels are padded to 16."""
    weights = load_file(hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"))
    for layer, outputs, inputs in (("encoder.conv_out", 24, 0), ("quant_conv", 24, 24)):
        weights[f"{layer}.weight"] = F.pad(weights[f"{layer}.weight"], (0, 0, 0, 0, 0, inputs, 0, outputs))
        weights[f"{layer}.bias"] = F.pad(weights[f"{layer}.bias"], (0, outputs))
    weights["quant_conv.weight"][4:], weights["quant_conv.bias"][4:] = 0, 0  # the means come first
    weights["quant_conv.bias"][16:] = -20
    weights["post_quant_conv.weight"] = F.pad(weights["post_quant_conv.weight"], (0, 0, 0, 0, 0, 12, 0, 12))
    weights["post_quant_conv.bias"] = F.pad(weights["post_quant_conv.bias"], (0, 12))
    weights["decoder.conv_in.weight"] = F.pad(weights["decoder.conv_in.weight"], (0, 0, 0, 0, 0, 12))
    save_file(weights, path)

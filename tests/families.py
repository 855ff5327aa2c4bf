"""The host's own model and VAE classes, built small with random weights."""

import dataclasses
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import comfy.controlnet
import comfy.ldm.wan.vae
import comfy.ldm.wan.vae2_2
import comfy.model_patcher
import comfy.ops
import comfy.sd
import comfy.supported_models as models
import torch
from comfy.cldm.mmdit import ControlNet
from comfy.ldm.chroma.model import ChromaParams
from comfy.ldm.chroma_radiance.model import ChromaRadianceParams
from comfy.ldm.flux.model import FluxParams
from comfy.ldm.models.autoencoder import AutoencoderKL

from flowchef.benchmarks.full_size import FLUX as FULL_FLUX
from helpers import Studio, randomised

WIDTH = 32  # of a prompt
FLUX = FULL_FLUX | {"hidden_size": 128, "num_heads": 1, "depth": 1, "depth_single_blocks": 1, "context_in_dim": WIDTH}
FLUX2 = FLUX | {"in_channels": 128, "out_channels": 128, "patch_size": 1, "axes_dim": [32] * 4, "mlp_ratio": 3.0}
FLUX2 |= {"global_modulation": True, "mlp_silu_act": True, "qkv_bias": False, "ops_bias": False, "vec_in_dim": None}
CHROMA = FLUX | {"in_channels": 64, "out_channels": 64, "in_dim": 64, "out_dim": 128, "hidden_dim": 32, "n_layers": 1}
RADIANCE = CHROMA | {"in_channels": 3, "out_channels": 3, "patch_size": 16, "nerf_hidden_size": 8, "nerf_depth": 1}
RADIANCE |= {"nerf_mlp_ratio": 1, "nerf_max_freqs": 2, "nerf_tile_size": 0, "nerf_final_head_type": "linear"}
RADIANCE |= {"nerf_embedder_dtype": torch.float32, "use_x0": False, "use_sequential_txt_ids": False}
SD3 = {"in_channels": 16, "out_channels": 16, "patch_size": 2, "depth": 1, "input_size": None, "num_patches": 256}
SD3 |= {"pos_embed_max_size": 16, "adm_in_channels": 768, "pos_embed_scaling_factor": None}
SD3["context_embedder_config"] = {"target": "torch.nn.Linear", "params": {"in_features": WIDTH, "out_features": 64}}
LUMINA = {"image_model": "lumina2", "in_channels": 16, "dim": 128, "n_heads": 1, "n_layers": 1, "n_refiner_layers": 1}
LUMINA |= {"cap_feat_dim": WIDTH, "qk_norm": True, "ffn_dim_multiplier": 1.0}
Z_IMAGE = LUMINA | {
    "z_image_modulation": True,
    "time_scale": 1000.0,
    "pad_tokens_multiple": 32,
    "dim": 256,
    "n_heads": 2,
}
QWEN = {"image_model": "qwen_image", "num_layers": 1, "num_attention_heads": 1, "joint_attention_dim": WIDTH}
WAN = {"image_model": "wan2.1", "model_type": "t2v", "dim": 128, "num_heads": 1, "num_layers": 1, "ffn_dim": 64}
WAN |= {"text_dim": WIDTH}
UNET = {"use_checkpoint": False, "image_size": 32, "in_channels": 4, "out_channels": 4, "model_channels": 32}
UNET |= {"num_res_blocks": [1, 1], "channel_mult": [1, 2], "transformer_depth": [0, 1], "transformer_depth_middle": 1}
UNET |= {
    "transformer_depth_output": [0, 0, 1, 1],
    "use_spatial_transformer": True,
    "context_dim": WIDTH,
    "legacy": False,
}
SDXL = UNET | {"num_classes": "sequential", "adm_in_channels": 768 + 1536, "use_linear_in_transformer": True}
ZERO123 = UNET | {"in_channels": 8, "context_dim": 768}
SV3D = UNET | {"in_channels": 8, "num_classes": "sequential", "adm_in_channels": 1280, "context_dim": 768}
SV3D |= {"use_linear_in_transformer": True, "use_temporal_resblock": True, "use_temporal_attention": True}
SV3D |= {"extra_ff_mix_layer": True, "use_spatial_context": True, "merge_strategy": "learned_with_images"}
SV3D |= {"merge_factor": 0.0, "video_kernel_size": [3, 1, 1], "model_channels": 64}


def only(parameters, options, name):
    return {field.name: options[field.name] for field in dataclasses.fields(parameters) if field.name in options} | {
        "image_model": name
    }


def _vae(network):
    return comfy.sd.VAE(sd=randomised(network), dtype=torch.float32)


def wan_vae():
    return _vae(comfy.ldm.wan.vae.WanVAE(dim=8, z_dim=16, temperal_downsample=[False, True, True]))


def wan22_vae():
    """The loader assumes the published width, and so does FLUX.2's."""
    build = comfy.ldm.wan.vae2_2.WanVAE
    narrow = partial(build, dim=8, dec_dim=8, z_dim=48, temperal_downsample=[False, True, True])
    with mock.patch("comfy.ldm.wan.vae2_2.WanVAE", lambda **_: narrow()):
        return _vae(narrow())


def flux2_vae():
    config = {"double_z": True, "z_channels": 32, "resolution": 256, "in_channels": 3, "out_ch": 3, "ch": 32}
    config |= {"ch_mult": [1] * 4, "num_res_blocks": 1, "attn_resolutions": [], "batch_norm_latent": True}
    narrow = partial(AutoencoderKL, ddconfig=config, embed_dim=32)
    with mock.patch("comfy.sd.AutoencoderKL", lambda **_: narrow()):
        weights = randomised(narrow()) | {"bn.running_var": torch.ones(128)}
        return comfy.sd.VAE(sd=weights, dtype=torch.float32)


def sd_vae():
    config = {"double_z": True, "z_channels": 4, "resolution": 256, "in_channels": 3, "out_ch": 3, "ch": 32}
    narrow = partial(
        AutoencoderKL, ddconfig=config | {"ch_mult": [1] * 4, "num_res_blocks": 1, "attn_resolutions": []}, embed_dim=4
    )
    with mock.patch("comfy.sd.AutoencoderKL", lambda **_: narrow()):
        return _vae(narrow())


def pixel_vae():
    return comfy.sd.VAE(sd={"pixel_space_vae": torch.tensor(1.0)}, dtype=torch.float32)


# Each has a configuration, its options, its VAE (None is the demo's), and whether it takes a reference picture.
FAMILIES = {
    "SD3": (models.SD3, SD3, None, False),
    "Flux.1": (models.Flux, only(FluxParams, FLUX, "flux"), None, False),
    "Kontext": (models.Flux, only(FluxParams, FLUX, "flux"), None, True),
    "Fill": (models.FluxInpaint, only(FluxParams, FLUX | {"in_channels": 96}, "flux"), None, False),
    "FLUX.2": (models.Flux2, only(FluxParams, FLUX2, "flux2"), flux2_vae, True),
    "Chroma": (models.Chroma, only(ChromaParams, CHROMA, "chroma"), None, False),
    "Radiance": (models.ChromaRadiance, only(ChromaRadianceParams, RADIANCE, "chroma_radiance"), pixel_vae, False),
    "Lumina 2": (models.Lumina2, LUMINA, None, False),
    "Z-Image": (models.ZImage, Z_IMAGE, None, False),
    "Qwen-Image": (models.QwenImage, QWEN, wan_vae, False),
    "Qwen-Image-Edit": (models.QwenImage, QWEN, wan_vae, True),
    "Wan 2.1": (models.WAN21_T2V, WAN, wan_vae, False),
    "Wan 2.2": (models.WAN22_T2V, WAN | {"in_dim": 48, "out_dim": 48}, wan22_vae, False),
    "SD 1.5": (models.SD15, UNET, sd_vae, False),
    "SD 1.5 inpainting": (models.SD15, UNET | {"in_channels": 9}, sd_vae, False),
    "SDXL": (models.SDXL, SDXL, sd_vae, False),
}
VISION = SimpleNamespace(encode_image=lambda _: SimpleNamespace(image_embeds=torch.ones(1, 768)))
VIEW_MODELS = {"Zero123": (models.Stable_Zero123, ZERO123, sd_vae, False), "SV3D": (models.SV3D_p, SV3D, sd_vae, False)}


@torch.inference_mode()
def build(demo, name):
    configuration, options, make_vae, refers = (FAMILIES | VIEW_MODELS)[name]
    projection = {"cc_projection.weight": torch.randn(768, 772) / 28, "cc_projection.bias": torch.zeros(768)}
    config = configuration(options)
    config.set_inference_dtype(torch.float32, None)
    model, vae = config.get_model(projection if name == "Zero123" else {}), make_vae() if make_vae else demo.rig.vae
    model.diffusion_model.load_state_dict(randomised(model.diffusion_model))
    patcher = comfy.model_patcher.ModelPatcher(model, demo.rig.model.load_device, demo.rig.model.offload_device)
    extras = {"reference_latents": [vae.encode(demo.image()[:, :32, :32])]} if refers else {}

    @cache
    def encode(text):
        dice = torch.Generator().manual_seed(len(text))
        tokens, pooled = torch.randn(1, 3, WIDTH, generator=dice), torch.randn(1, 768, generator=dice)
        return [[tokens, {"pooled_output": pooled} | extras]]

    return Studio(dataclasses.replace(demo.rig, model=patcher, vae=vae, encode=encode))


def control_net(model):
    """For a model of SD3's architecture."""
    options = model.model.model_config.unet_config | {"dtype": torch.float32}
    network = ControlNet(num_blocks=1, operations=comfy.ops.disable_weight_init, **options)
    network.load_state_dict(randomised(network))
    settings = {"compression_ratio": 1, "latent_format": model.model.latent_format, "load_device": model.load_device}
    return comfy.controlnet.ControlNet(network, **settings)

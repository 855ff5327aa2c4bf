"""The host's own model classes, built small with random weights. Only what needs no training is asserted."""

from dataclasses import replace

import comfy.model_patcher
import comfy.sd
import comfy.supported_models
import pytest
import torch
from comfy.ldm.flux.model import FluxParams
from comfy.ldm.wan.vae import WanVAE

from flowchef.benchmarks.production import FLUX
from helpers import Studio, hole, psnr, randomised, shrunk


def studio(demo, config, vae, context):
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({})
    model.diffusion_model.load_state_dict(randomised(model.diffusion_model))
    patcher = comfy.model_patcher.ModelPatcher(model, demo.rig.model.load_device, demo.rig.model.offload_device)
    prompt = [[torch.randn(1, 3, context), {"pooled_output": torch.randn(1, 768)}]]
    return Studio(replace(demo.rig, model=patcher, vae=vae, encode=lambda _: prompt))


def flux(demo):
    small = FLUX | {"hidden_size": 128, "num_heads": 1, "depth": 1, "depth_single_blocks": 1, "context_in_dim": 32}
    options = {name: value for name, value in small.items() if name in FluxParams.__annotations__}
    return studio(demo, comfy.supported_models.Flux(options | {"image_model": "flux"}), demo.rig.vae, 32)


def wan(demo):
    options = {"image_model": "wan2.1", "model_type": "t2v", "dim": 128, "num_heads": 1, "num_layers": 1, "ffn_dim": 64}
    network = WanVAE(dim=8, z_dim=16, temperal_downsample=[False, True, True])
    vae = comfy.sd.VAE(sd=randomised(network), dtype=torch.float32)
    return studio(demo, comfy.supported_models.WAN21_T2V(options), vae, 4096)


@pytest.mark.parametrize("family", [flux, wan])
def test_a_batch_of_odd_stills_is_inpainted_and_upscaled(demo, family):
    tiny = family(demo)
    image = torch.cat([demo.image(name)[:, 40:77, 20:122] for name in ("face_00", "rose_00")])
    mask = torch.cat([hole(37, 102), hole(37, 102).roll(20, 2)])
    guidance, latent = tiny.guide(image, mask=mask)
    samples = tiny.sample(guidance, latent)
    assert torch.equal(tiny.decode(samples, guidance)[mask == 0], image[mask == 0])
    held, plain = (
        (each["samples"] - latent["samples"])[..., 0].abs().mean() for each in (samples, tiny.ksampler(None, latent))
    )
    assert held < 0.1 * plain
    assert psnr(shrunk(tiny.restore(image[:, :, :21], scale=2, noise=0.0), 2), image[:, :, :21]) > 25

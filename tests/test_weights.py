"""Models and VAEs in the precisions and memory modes that users run them in."""

from dataclasses import replace

import comfy.model_management
import comfy.sd
import comfy.utils
import pytest
import torch

from flowchef.demo import MODEL, VAE
from flowchef.nodes import SourceHoldGuidance, StyleGuidance
from helpers import Studio, hole, paper, psnr


@torch.inference_mode()
def studio(demo, vae_dtype=torch.float32, **options):
    vae = comfy.sd.VAE(sd=comfy.utils.load_torch_file(str(VAE)), dtype=vae_dtype)
    return Studio(replace(demo.rig, model=comfy.sd.load_diffusion_model(str(MODEL), options), vae=vae))


@torch.inference_mode()
def results(studio, encoder):
    """Of each way in which the pack calls the model and the VAE."""
    image, mask, vae = studio.image()[:, 16:112:2, 16:112:2], hole(48, 48), studio.rig.vae
    inpaint, latent = studio.guide(image, mask=mask)
    guidances = [
        inpaint,
        studio.guide(image[:, ::2, ::2], scale=2)[0],
        studio.edit(image, "rose", mask=mask)[0],
        SourceHoldGuidance.execute(vae, image, 1.0, mask=mask)[0],
        StyleGuidance.execute(encoder, image, vae=vae, strength=0.3, guidance=inpaint)[0],
        paper(inpaint, backpropagate=True, optimizer="SGD", learning_rate=0.3),
    ]
    return [studio.decode(studio.sample(each, latent, 2), each) for each in guidances]


@pytest.fixture(scope="module")
def expected(demo, encoders):
    return results(demo, encoders("dino"))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.float16, "vae_dtype": torch.float16},
        {"dtype": torch.bfloat16, "vae_dtype": torch.bfloat16},
        {"dtype": torch.float8_e4m3fn},
        {"dtype": torch.float8_e4m3fn, "fp8_optimizations": True},
    ],
    ids=["fp16", "bf16", "fp8", "fp8 fast"],
)
def test_lower_precision_gives_nearly_the_same_pictures(demo, encoders, expected, options):
    assert min(map(psnr, results(studio(demo, **options), encoders("dino")), expected, strict=True)) > 28


def test_the_hosts_low_memory_mode(demo, encoders, expected, monkeypatch):
    """The host turns it off on a CPU, so its loader is given the allowance that it would work out."""
    load, encoder, low = comfy.model_management.LoadedModel.model_load, encoders("dino"), studio(demo, torch.float32)
    comfy.model_management.unload_all_models()
    monkeypatch.setattr(
        comfy.model_management.LoadedModel, "model_load", lambda self, _, **rest: load(self, 0.1, **rest)
    )
    found, patcher = results(low, encoder), encoder.network.patcher
    assert low.rig.model.model.model_lowvram and min(map(psnr, found, expected, strict=True)) > 60
    guidance = StyleGuidance.execute(encoder, demo.image(), vae=low.rig.vae)[0]
    comfy.model_management.unload_all_models()
    low.sample(guidance, low.encode(demo.image()), 2)
    assert patcher.loaded_size() == patcher.model_size()  # plain torch layers cannot be streamed

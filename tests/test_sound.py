"""Video with sound, on the host's LTX-2 classes with random weights."""

import dataclasses
import json

import comfy.model_patcher
import comfy.sd
import comfy.supported_models
import pytest
import torch
from comfy.ldm.lightricks.vae.causal_video_autoencoder import VideoVAE
from comfy.nested_tensor import NestedTensor

from flowchef.nodes import FlowChefReport, SourceHoldGuidance
from helpers import Studio, hole, paper, randomised

pytestmark = pytest.mark.skipif(not hasattr(comfy.supported_models, "LTXAV"), reason="this host has no such model")
MODEL = {"image_model": "ltxav", "num_layers": 1, "caption_channels": 32, "connector_num_layers": 0}
MODEL |= {"num_attention_heads": 1, "cross_attention_dim": 128, "connector_num_attention_heads": 1}
MODEL |= {"audio_num_attention_heads": 1, "audio_cross_attention_dim": 64}
VAE = {"dims": 3, "latent_channels": 128, "patch_size": 4, "norm_layer": "pixel_norm", "latent_log_var": "uniform"}
VAE |= {"encoder_base_channels": 8, "decoder_base_channels": 8, "blocks": [["compress_all", 1]] * 3 + [["res_x", 1]]}


@pytest.fixture(scope="module")
@torch.inference_mode()
def ltx(demo):
    torch.manual_seed(0)
    config = comfy.supported_models.LTXAV(MODEL)
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({})
    model.diffusion_model.load_state_dict(randomised(model.diffusion_model))
    patcher = comfy.model_patcher.ModelPatcher(model, demo.rig.model.load_device, demo.rig.model.offload_device)
    weights = randomised(VideoVAE(config=VAE)) | {"per_channel_statistics.std-of-means": torch.ones(128)}
    vae = comfy.sd.VAE(sd=weights, dtype=torch.float32, metadata={"config": json.dumps({"vae": VAE})})
    prompt = [[torch.randn(1, 3, 64), {}]]
    return Studio(dataclasses.replace(demo.rig, model=patcher, vae=vae, encode=lambda _: prompt))


def with_sound(latent):
    return {"samples": NestedTensor([latent["samples"], torch.randn(1, 8, 5, 16)])}


def clip(demo):
    return torch.cat([demo.image()[:, :64, start : start + 96] for start in range(9)])


@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m"])
def test_the_picture_is_steered_and_the_sound_is_the_stock_samplers(demo, ltx, sampler):
    def deaf(apply, args):
        """The sound's estimate depends on the sound alone, so steering the picture must not change it."""
        picture = apply(args["input"], args["timestep"], **args["c"])[..., :-640]
        return torch.cat([picture, args["input"][..., -640:].sin()], 2)

    frames, mask, model = clip(demo), torch.nn.functional.pad(hole(64, 24), (72, 0)), ltx.rig.model.clone()
    model.set_model_unet_function_wrapper(deaf)
    guidance, silent = ltx.guide(frames, mask=mask, video=True)
    latent = with_sound(silent)
    steered, plain = (ltx.ksampler(each, latent, model=model, sampler=sampler) for each in (guidance, None))
    (picture, sound), (other, expected) = (each["samples"].unbind() for each in (steered, plain))
    assert torch.equal(sound, expected) and not torch.equal(sound, latent["samples"].unbind()[1])
    held, free = ((each - silent["samples"])[..., 0].abs().mean() for each in (picture, other))
    assert held < 0.1 * free
    assert torch.equal(ltx.decode(steered, guidance)[:, :, :64], frames[:, :, :64])


@torch.inference_mode()
def test_the_other_goals_a_mask_on_the_sound_and_the_report(demo, ltx):
    frames, vae = clip(demo), ltx.rig.vae
    guidance, silent = ltx.guide(frames[:, ::2, ::2], scale=2, video=True)
    latent = with_sound(silent)
    latent["noise_mask"] = NestedTensor([torch.ones(1, 1, 2, 2, 3), torch.zeros(1, 1, 5, 16)])
    for each in (guidance, SourceHoldGuidance.execute(vae, frames, 1.0)[0]):
        result = ltx.sample(each, latent)
        torch.testing.assert_close(result["samples"].unbind()[1], latent["samples"].unbind()[1])
        assert ltx.decode(result, each).shape == FlowChefReport.execute(result, vae, each)[0].shape == frames.shape
    with pytest.raises(ValueError, match="Sound cannot go with"):
        guidance, still = ltx.guide(frames[:1], scale=2)
        ltx.sample(paper(guidance), with_sound(still))

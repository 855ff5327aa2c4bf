"""Inputs that cannot work are refused before any model call, with their cause."""

import pytest
import torch
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete

from flowchef.benchmarks.meters import metered
from flowchef.host.patch import steer
from helpers import hole, paper

GREY = torch.full((1, 32, 32, 3), 0.5)


@pytest.mark.parametrize(
    ("image", "inputs", "message"),
    [
        (GREY, {}, "nothing to restore. No mask is connected"),
        (GREY, {"mask": torch.zeros(1, 64, 64)}, "nothing to restore. The mask is empty"),
        (GREY.expand(3, -1, -1, -1), {"mask": hole().expand(2, -1, -1)}, "image has 3, mask has 2"),
        (GREY * torch.nan, {"scale": 2}, "image holds NaN"),
        (GREY, {"mask": hole() * torch.nan}, "mask holds NaN"),
        (GREY[:, :1, :1].expand(1, 3000, 4000, 3), {"scale": 4}, "16000 x 12000, over the limit"),
        (GREY, {"kernel": GREY * 0}, "kernel is all black"),
        (GREY, {"kernel": 1 - hole(9, 9)[..., None]}, "Invert it"),
        (GREY, {"kernel": torch.ones(1, 600, 600, 3)}, "at most 512 x 512"),
    ],
)
def test_restore_node(demo, image, inputs, message):
    with pytest.raises(ValueError, match=message):
        demo.guide(image, **inputs)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (torch.ones(2, 16, 8, 4), "32 x 64 pixels, but the guidance is for 32 x 32"),
        (torch.ones(2, 4, 4, 4), "16 channels, but this one has 4"),
        (torch.ones(3, 16, 4, 4), "latent has 3, guidance has 2"),
        (torch.ones(2, 16, 5, 4, 4), "5 latent frames.*video"),
        (torch.ones(2, 16, 64), "audio"),
        (torch.full((2, 16, 4, 4), torch.nan), "holds NaN"),
    ],
)
def test_latents_that_do_not_fit(demo, samples, message):
    guidance, _ = demo.guide(GREY.expand(2, -1, -1, -1), mask=hole(32, 32))
    with metered() as cost, pytest.raises(ValueError, match=message):
        demo.sample(guidance, {"samples": samples})
    assert cost["calls"] == 0
    with pytest.raises(ValueError, match=message):
        demo.decode({"samples": samples}, guidance)


def test_a_model_with_no_noise_is_refused_whichever_patch_comes_first(demo):
    guidance, latent = demo.guide(GREY, scale=2)

    def as_translator(model):
        return ModelSamplingDiscrete().patch(model, "img_to_img", False)[0]

    for model in (steer(as_translator(demo.rig.model), guidance), as_translator(steer(demo.rig.model, guidance))):
        with metered() as cost, pytest.raises(ValueError, match=r"\(SD3\) turns a picture into another.*Flux"):
            demo.ksampler(None, latent, model=model)
        assert cost["calls"] == 0


def test_a_vae_of_another_family(demo, testbed):
    with pytest.raises(ValueError, match=r"32 channels.*SD3: 16 channels"):
        demo.sample(*testbed.guide(GREY, scale=2))


def test_chained_guidances_of_two_sizes(demo):
    with pytest.raises(ValueError, match="96 x 96 and 64 x 64"):
        demo.guide(GREY[:, :24, :24], scale=4, guidance=demo.guide(GREY, scale=2)[0])


def test_a_run_that_diverges_is_an_error_and_not_a_black_picture(demo):
    guidance, latent = demo.guide(GREY, mask=hole(32, 32))
    with pytest.raises(ValueError, match="lower learning rate"):
        demo.sample(paper(guidance, optimizer="SGD", learning_rate=1e6, loss_scale=1e9), latent)

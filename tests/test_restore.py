"""DegradationLoss, the sampler and the decode, on the demo model."""

from functools import partial

import pytest
import torch

from flowchef.benchmarks.meters import metered
from flowchef.cost_functions.masks import grow
from flowchef.cost_functions.restore.operators import Operator, blur_kernel
from flowchef.host import sampling
from flowchef.steering.settings import Settings
from helpers import hole, psnr, shrunk

LINE = torch.eye(7)[None, :, :, None].expand(1, 7, 7, 3)


def crop(demo, height=48, width=48):
    return demo.image()[:, 40 : 40 + height, 40 : 40 + width]


@pytest.mark.parametrize(
    "inputs",
    [
        {"scale": 4},
        {"blur_sigma": 2.0},
        {"kernel": LINE},
        {"greyscale": True},
        {
            "scale": 2,
            "blur_sigma": 1.0,
            "kernel": LINE,
            "greyscale": True,
            "mask": hole(64, 64).roll((-22, -22), (1, 2)),
        },
    ],
    ids="+".join,
)
def test_the_observation_is_honoured_by_both_decoders(demo, inputs):
    kernel = blur_kernel(inputs.get("blur_sigma", 0), torch.eye(7) / 7 if "kernel" in inputs else None)
    operator, known = Operator(inputs.get("scale", 1), kernel, "greyscale" in inputs), 1 - inputs.get("mask", 0)
    observed = operator(demo.image().movedim(-1, 1))
    guidance, latent = demo.guide(observed.movedim(1, -1), **inputs)
    samples = demo.sample(guidance, latent, steps=6)
    for decoder, least in ((guidance, 38), (None, 25)):
        assert psnr(known * operator(demo.decode(samples, decoder).movedim(-1, 1)), known * observed) > least


def test_chained_guidances_are_all_met_in_either_order(demo):
    image, mask = crop(demo), hole(48, 48)
    goals = [(image, {"mask": mask}), (shrunk(image, 4), {"scale": 4})]
    for first, second in (goals, goals[::-1]):
        guidance, latent = demo.guide(second[0], **second[1], guidance=demo.guide(first[0], **first[1])[0])
        samples = demo.sample(guidance, latent)
        steered, result = demo.decode(samples), demo.decode(samples, guidance)
        assert psnr(steered[mask == 0], image[mask == 0]) > 24 and psnr(shrunk(steered, 4), shrunk(image, 4)) > 27
        assert torch.equal(result[mask == 0], image[mask == 0])
        assert psnr(shrunk(result, 4), shrunk(image, 4)) > 35


def test_a_lower_strength_holds_less(demo):
    small = shrunk(demo.image(), 4)
    fits = [
        psnr(shrunk(demo.decode(demo.sample(*demo.guide(small, scale=4, strength=each), 8)), 4), small)
        for each in (0, 0.3, 1)
    ]
    assert fits[0] + 2 < fits[1] < fits[2] - 2


@pytest.mark.parametrize(("inputs", "calls", "most"), [({"mask": hole(32, 32)}, 50, 9), ({"scale": 2}, 39, 17)])
def test_at_most_one_call_a_step_and_a_bounded_number_of_vae_passes(demo, inputs, calls, most):
    guidance, latent = demo.guide(crop(demo, 32, 32), **inputs)
    with metered() as cost:
        demo.sample(guidance, latent, steps=50)
    assert cost["calls"] == calls
    assert 0 < cost["vae"] <= most


def test_only_the_surroundings_of_each_hole_pass_through_the_vae(demo, monkeypatch):
    image, mask = demo.image().repeat(1, 1, 3, 1)[:, 32:93, :381], torch.zeros(2, 61, 381)
    mask[0, 20:40, 10:30] = mask[1, 30:, 360:] = 1
    guidance, latent = demo.guide(image, mask=mask)
    network, widths = demo.rig.vae.first_stage_model.taesd_decoder, set()
    with network.register_forward_pre_hook(lambda _, args: widths.add(args[0].shape[-1])):
        windowed = demo.sample(guidance, latent)
    assert widths == {12, 11}
    monkeypatch.setattr(sampling, "Run", partial(sampling.Run, settings=Settings(inpaint_context=100)))
    assert psnr(demo.decode(windowed), demo.decode(demo.sample(guidance, latent))) > 45


def test_a_holes_stand_in_has_the_texture_of_its_surroundings(demo):
    image, mask = 0.5 + 0.1 * torch.randn(1, 128, 128, 1).expand(-1, -1, -1, 3), hole()
    mask[:, :, 110:] = 1
    stand_in = demo.guide(image, mask=mask)[0].canvases[0].picture.movedim(1, -1)
    assert torch.equal(stand_in[grow(mask, 2) == 0], image[grow(mask, 2) == 0])
    assert stand_in[mask == 1].std() == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize(("sampler", "calls"), [("euler", 6), ("euler_cfg_pp", 8)])
def test_calls_are_left_out_only_if_the_sampler_does_not_listen_in(demo, sampler, calls):
    small = shrunk(crop(demo), 2)
    guidance, latent = demo.guide(small, scale=2)
    with metered() as cost:
        samples = demo.ksampler(guidance, latent, 8, sampler=sampler)
    assert cost["calls"] == calls and psnr(shrunk(demo.decode(samples), 2), small) > 22

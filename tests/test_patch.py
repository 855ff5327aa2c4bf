"""The patched model under the host's samplers."""

import comfy.model_management
import comfy.sample
import comfy.samplers
import pytest
import torch

from flowchef.host.chain import both
from flowchef.host.parametrisation import NOT_FOR_FLOWS
from flowchef.host.patch import steer
from flowchef.nodes import FlowChefDecode, FlowChefReport
from helpers import hole, paper, psnr


@pytest.fixture(scope="module")
def job(demo):
    return demo.guide(demo.image(), mask=hole())


def same(a, b):
    return torch.equal(a["samples"], b["samples"])


def error_outside_the_hole(result, latent):
    return float((result["samples"] - latent["samples"])[..., :4, :].square().mean().sqrt())


def test_the_sampler_is_the_patch_under_euler(demo, job):
    assert same(demo.sample(*job), demo.ksampler(*job))


@torch.inference_mode()
def test_with_no_guidance_every_node_is_the_stock_one(demo):
    latent = demo.encode(demo.image()[:, :32, :32])
    plain, off = demo.ksampler(None, latent), demo.guide(demo.image()[:, :32, :32], strength=0.0)[0]
    for guidance in (None, paper(None), off):
        assert torch.equal(demo.sample(guidance, latent)["samples"], plain["samples"])
    assert torch.equal(FlowChefDecode.execute(plain, demo.rig.vae)[0], demo.decode(plain))
    assert FlowChefReport.execute(plain, demo.rig.vae)[1] == "No goal is connected."


def test_a_seed_reproduces_its_picture_and_another_does_not(demo, job):
    first = demo.sample(*job, seed=2**64 - 1)
    assert same(first, demo.sample(*job, seed=2**64 - 1))
    assert not same(first, demo.sample(*job, seed=5))


@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m_sde"])
def test_strength_0_is_the_stock_sampler(demo, sampler):
    guidance, latent = demo.guide(demo.image(), mask=hole(), strength=0)
    stock = demo.ksampler(None, latent, sampler=sampler)
    assert same(demo.ksampler(guidance, latent, sampler=sampler), stock)
    assert torch.equal(demo.decode(stock, guidance), demo.decode(stock))


@pytest.mark.parametrize("sampler", comfy.samplers.KSampler.SAMPLERS)
def test_every_sampler_is_steered_or_refused_by_name(demo, job, sampler):
    if sampler in NOT_FOR_FLOWS:
        with pytest.raises(ValueError, match=f"the {sampler} sampler"):
            demo.ksampler(*job, sampler=sampler)
        return
    result = demo.ksampler(*job, steps=8, sampler=sampler)
    assert error_outside_the_hole(result, job[1]) < 0.15
    assert psnr(demo.decode(result), demo.image()) > 20


def test_a_split_run_carries_the_steering(demo, job):
    guidance, latent = job
    first = demo.ksampler(guidance, latent, 8, last_step=6)
    whole, split = (
        demo.ksampler(guidance, latent, 8),
        demo.ksampler(guidance, first, 8, start_step=6, disable_noise=True),
    )
    assert psnr(demo.decode(split, guidance), demo.decode(whole, guidance)) > 30
    unsteered_end = demo.ksampler(None, first, 8, start_step=6, disable_noise=True)
    assert psnr(demo.decode(unsteered_end), demo.image()) > 18


def test_the_latents_own_noise_mask_is_respected(demo, job):
    other = demo.guide(demo.image("rose_00"), mask=hole())[1]["samples"]
    free = torch.ones(1, 1, 128, 128)
    free[..., 96:, :] = 0
    result = demo.sample(job[0], {"samples": other, "noise_mask": free})
    torch.testing.assert_close(result["samples"][..., 12:, :], other[..., 12:, :])
    assert error_outside_the_hole(result, job[1]) < 0.15


def test_another_packs_cfg_patch_takes_effect_in_either_order(demo, job):
    def patched(model):
        model = model.clone()
        model.set_model_sampler_post_cfg_function(lambda args: args["denoised"] * 0.9)
        return model

    before = demo.ksampler(*job, model=patched(demo.rig.model))
    assert same(before, demo.ksampler(None, job[1], model=patched(steer(demo.rig.model, job[0]))))
    assert not same(before, demo.ksampler(*job))
    assert error_outside_the_hole(before, job[1]) < 0.15


@torch.inference_mode()
def test_applying_twice_is_chaining(demo, job):
    other = demo.guide(demo.image(), mask=hole().roll(30, 2))[0]
    assert same(
        demo.ksampler(other, job[1], model=steer(demo.rig.model, job[0])), demo.ksampler(both(job[0], other), job[1])
    )


def custom(demo, job, sampler, callback=None):
    sigmas, samples = torch.tensor([1, 0.8, 0.5, 0]), job[1]["samples"]
    with torch.inference_mode():
        model = steer(demo.rig.model, job[0])
        return comfy.sample.sample_custom(
            model, torch.randn_like(samples), 1, sampler, sigmas, *demo.prompts(), samples, callback=callback
        )


def test_progress_reports_each_step_and_ends_on_the_result(demo, job):
    seen = []
    result = custom(demo, job, comfy.samplers.sampler_object("euler"), lambda *args: seen.append(args))
    assert [(step, total) for step, _, _, total in seen] == [(0, 3), (1, 3), (2, 3), (2, 3)]
    torch.testing.assert_close(demo.rig.model.model.process_latent_out(seen[-1][1]).cpu(), result)


def test_a_cancelled_run_leaves_the_model_as_it_was(demo, job):
    plain, steered = demo.ksampler(None, job[1]), demo.ksampler(*job)
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        custom(
            demo,
            job,
            comfy.samplers.sampler_object("euler"),
            lambda *_: comfy.model_management.interrupt_current_processing(),
        )
    assert same(plain, demo.ksampler(None, job[1])) and same(steered, demo.ksampler(*job))


def test_a_sampler_that_goes_round_the_patch_is_refused_by_name(demo, job):
    def sample_shortcut(model, x, sigmas, extra_args, callback, disable):
        return model.inner_model.predict_noise(x, sigmas[:1], extra_args["model_options"])

    with pytest.raises(ValueError, match="shortcut sampler bypasses"):
        custom(demo, job, comfy.samplers.KSAMPLER(sample_shortcut))

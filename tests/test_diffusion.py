"""The demo model, made to answer as each kind of diffusion model, must be steered as the flow that it is."""

import math
from dataclasses import replace
from itertools import pairwise

import comfy.model_sampling as kinds
import comfy.sample
import comfy.samplers
import pytest
import torch

import families
from flowchef.host.chain import as_guidance
from flowchef.host.paper_models import PAPER_MODELS
from flowchef.host.patch import steer
from flowchef.nodes import FlowChefPaperModel
from flowchef.steering.published.presets import INSTAFLOW
from helpers import Studio, hole, paper, psnr, shrunk

KINDS = {"noise": kinds.EPS, "v": kinds.V_PREDICTION, "EDM": kinds.EDM, "Cosmos": kinds.COSMOS_RFLOW}


def as_diffusion(demo, kind=kinds.EPS, zero_snr=False):
    """The flow's D, turned into what a network of that kind would put out."""
    model, flow = demo.rig.model.clone(), demo.rig.model.get_model_object("model_sampling")
    sampling = type("Sampling", (kinds.ModelSamplingDiscrete, kind), {})(zsnr=zero_snr)

    def apply(_, args):
        x, sigma = args["input"], args["timestep"].view(-1, 1, 1, 1)
        s, extras = sigma / (1 + sigma), {key: args["c"][key] for key in ("y",) if key in args["c"]}
        velocity = model.model.diffusion_model(
            x * (1 - s), flow.timestep(s.flatten()), context=args["c"]["c_crossattn"], **extras
        )
        none, one = (sampling.calculate_denoised(args["timestep"], torch.full_like(x, each), x) for each in (0, 1))
        return sampling.calculate_denoised(args["timestep"], (x * (1 - s) - s * velocity - none) / (one - none), x)

    model.add_object_patch("model_sampling", sampling)
    model.set_model_unet_function_wrapper(apply)
    return Studio(replace(demo.rig, model=model))


def jobs(demo):
    image, mask = demo.image()[:, 32:96, 32:96], hole(64, 64)
    return {
        "inpaint": demo.guide(image, mask=mask),
        "upscale": demo.guide(shrunk(image, 2), scale=2),
        "edit": demo.edit(image, "rose"),
        "soft": ({"vae": demo.rig.vae, "loss": lambda each: each[..., 0].mean(), "iterations": 2}, demo.encode(image)),
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("goal", ["inpaint", "upscale", "edit", "soft"])
@pytest.mark.parametrize("end", [0, 0.3])
@torch.inference_mode()
def test_each_kind_gives_the_flows_latent_on_the_same_schedule(demo, kind, goal, end):
    (guidance, latent), levels = jobs(demo)[goal], torch.tensor([0.9, 0.75, 0.5, end])
    noise, euler = torch.randn_like(latent["samples"]), comfy.samplers.sampler_object("euler")
    flow, diffusion = (
        comfy.sample.sample_custom(
            steer(model, as_guidance(guidance)), noise, 1.5, euler, sigmas, *demo.prompts(), latent["samples"], seed=1
        )
        for model, sigmas in (
            (demo.rig.model, levels),
            (as_diffusion(demo, KINDS[kind]).rig.model, levels / (1 - levels)),
        )
    )
    assert (flow - diffusion).abs().mean() < 2e-3


@pytest.mark.parametrize("sampler", comfy.samplers.KSampler.SAMPLERS)
def test_every_sampler_is_steered(demo, sampler):
    image, mask = demo.image()[:, 40:88, 40:88], hole(48, 48)
    result = demo.decode(as_diffusion(demo).ksampler(*demo.guide(image, mask=mask), 6, sampler=sampler))
    assert psnr(result[mask == 0], image[mask == 0]) > 20


@pytest.mark.parametrize("zero_snr", [False, True])
def test_what_is_under_the_mask_plays_no_part_and_strength_0_is_stock(demo, zero_snr):
    studio, image, mask = as_diffusion(demo, kinds.V_PREDICTION, zero_snr), demo.image()[:, 40:88, 40:88], hole(48, 48)
    black, white = (studio.restore(torch.where(mask[..., None] > 0, paint, image), 8, mask=mask) for paint in (0, 1))
    assert torch.equal(black, white) and psnr(black, image) > 20
    guidance, latent = studio.guide(image, mask=mask, strength=0.0)
    assert torch.equal(studio.sample(guidance, latent)["samples"], studio.ksampler(None, latent)["samples"])


def perflow_step(network, x, t, next_t, as_ddim):
    """In the symbols of the PeRFlow paper."""
    alphas = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000).double() ** 2).cumprod(0)
    start = math.ceil(4 * t) / 4
    end = start - 0.25
    before, after = alphas[round(1000 * start) - 1], alphas[max(0, round(1000 * end) - 1)]
    gain = (after / before).sqrt()
    weight = (1 - after).sqrt() - gain * (1 - before).sqrt() if as_ddim else -gain * (1 - gain**-2).sqrt()
    target = (gain * (end - start) * x + weight * (end - t) * network(x, t)) / (gain * (t - start) + end - t)
    return x + (next_t - t) * (target - x) / (end - t)


@pytest.mark.parametrize(("kind", "steps"), [(kind, steps) for kind in PAPER_MODELS for steps in (4, 8)])
@torch.inference_mode()
def test_the_papers_models_take_their_authors_steps_on_the_hosts_network(demo, kind, steps):
    studio, start = families.build(demo, "SD 1.5").with_cfg(1.0), {"samples": torch.zeros(1, 4, 8, 8)}
    model, x = FlowChefPaperModel.execute(studio.rig.model, kind)[0], comfy.sample.prepare_noise(start["samples"], 1)
    result = studio.ksampler(None, start, steps, model=model)["samples"]

    def network(x, t):
        return model.model.diffusion_model(x, torch.tensor([1000.0 * t]), context=studio.rig.encode("face")[0][0])

    for t, next_t in pairwise(torch.linspace(1, 0, steps + 1).tolist()):
        x = perflow_step(network, x, t, next_t, "XL" in kind) if "PeRFlow" in kind else x + (t - next_t) * network(x, t)
    torch.testing.assert_close(model.model.process_latent_in(result), x, atol=2e-3, rtol=2e-3)
    image, mask = demo.image()[:, :64, :64], hole(64, 64)
    guidance, latent = studio.guide(image, mask=mask)
    held = studio.ksampler(guidance, latent, steps, model=model)["samples"]
    torch.testing.assert_close(held[..., 0, :], guidance.canvases[0].samples[..., 0, :], atol=1e-3, rtol=0)


def as_paper_model(studio, kind):
    """A flow's network in that convention. InstaFlow's is known outright, and PeRFlow's through its own D."""
    model, flow = FlowChefPaperModel.execute(studio.rig.model, kind)[0], studio.rig.model.model
    sampling, timestep = (
        model.get_model_object("model_sampling"),
        studio.rig.model.get_model_object("model_sampling").timestep,
    )

    def apply(_, args):
        x, sigma, context = args["input"], args["timestep"], args["c"]["c_crossattn"]
        if "PeRFlow" not in kind:
            output = -flow.diffusion_model(x, timestep(sampling.timestep(sigma) / 1000), context=context)
            return sampling.calculate_denoised(sigma, output, x)
        s = (sigma / (1 + sigma)).view(-1, 1, 1, 1)
        denoised = x * (1 - s) - s * flow.diffusion_model(x * (1 - s), timestep(s.flatten()), context=context)
        none, one = (sampling.calculate_denoised(sigma, torch.full_like(x, each), x) for each in (0, 1))
        return sampling.calculate_denoised(sigma, (denoised - none) / (one - none), x)

    model.set_model_unet_function_wrapper(apply)
    return Studio(replace(studio.rig, model=model))


@pytest.mark.parametrize("kind", PAPER_MODELS)
@torch.inference_mode()
def test_a_distilled_model_is_steered_alike_in_each_papers_convention(reflowed, kind):
    guidance, latent = reflowed.guide(reflowed.image()[:, 32:96, 32:96], mask=hole(64, 64))
    wrapped, noise = as_paper_model(reflowed, kind), torch.randn_like(latent["samples"])
    sigmas = comfy.samplers.calculate_sigmas(wrapped.rig.model.get_model_object("model_sampling"), "simple", 4)
    euler, start = comfy.samplers.sampler_object("euler"), guidance.canvases[0].samples
    for each in (guidance, paper(guidance, preset=INSTAFLOW)):
        # The host adds a trace of noise to a diffusion model's first state, unless that is below its top.
        own, converted = (
            comfy.sample.sample_custom(steer(model, each), noise, 1, euler, steps, *reflowed.prompts(), start, seed=1)
            for model, steps in (
                (reflowed.rig.model, (sigmas / (1 + sigmas) if "PeRFlow" in kind else sigmas)[1:]),
                (wrapped.rig.model, sigmas[1:]),
            )
        )
        assert (own - converted).abs().mean() < 2e-3 * own.std()

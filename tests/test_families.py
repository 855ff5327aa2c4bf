"""Every guidance on every family. The weights are random, so only what needs no training is asserted."""

import pytest
import torch

import families
from flowchef.host.codec import VaeCodec
from flowchef.host.gradients import gradients
from flowchef.nodes import (
    AnchoredIDGuidance,
    ClassifierGuidance,
    FlowChefReport,
    SegmentationGuidance,
    SourceHoldGuidance,
    StyleGuidance,
)
from flowchef.steering.published.flowchef import FlowChef
from helpers import hole, paper, psnr, shrunk

SIZE = 37, 58


@pytest.fixture(scope="module", params=families.FAMILIES)
def tiny(request, demo):
    torch.manual_seed(0)
    return families.build(demo, request.param)


def crops(demo, *names):
    return torch.cat([demo.image(name)[:, 40:77, 30:88] for name in names])


def test_a_batch_of_odd_stills_is_inpainted_and_upscaled(demo, tiny):
    image, mask = crops(demo, "face_00", "rose_00"), torch.cat([hole(*SIZE), hole(*SIZE).roll(12, 2)])
    mask[..., :32] = 0
    guidance, latent = tiny.guide(image, mask=mask)
    samples = tiny.sample(guidance, latent)
    assert torch.equal(tiny.decode(samples, guidance)[mask == 0], image[mask == 0])
    held, plain = (
        (each["samples"] - latent["samples"])[..., 0].abs().mean() for each in (samples, tiny.ksampler(None, latent))
    )
    assert held < 0.1 * plain
    small = image[:, :19, :21]
    assert psnr(shrunk(tiny.restore(small, 2, scale=2, noise=0.0), 2), small) > 20


@torch.inference_mode()
def test_every_guidance_steers_alike_under_both_nodes_and_not_at_strength_0(demo, tiny, encoders):
    image, mask, vae = crops(demo, "face_00")[:, :32, :48], hole(32, 48), tiny.rig.vae
    latent, soft = tiny.encode(image), {"vae": vae, "iterations": 2}
    makers = [
        lambda **each: tiny.guide(image, mask=mask, **each)[0],
        lambda **each: tiny.guide(image, blur_sigma=1.0, **each)[0],
        lambda **each: tiny.edit(image, "dandelion", mask=mask, **each)[0],
        lambda **each: tiny.edit(image, "dandelion", **each)[0],
        lambda **each: SourceHoldGuidance.execute(vae, image, mask=mask, **each)[0],
        lambda **each: AnchoredIDGuidance.execute(encoders("dino"), image, **soft, **each)[0],
        lambda **each: StyleGuidance.execute(encoders("dino"), image, **soft, **each)[0],
        lambda **each: ClassifierGuidance.execute(encoders("classifier"), "daisy", "towards", **soft, **each)[0],
        lambda **each: SegmentationGuidance.execute(encoders("segmenter"), "sky", mask=mask, **soft, **each)[0],
    ]
    plain = tiny.ksampler(None, latent, 2)["samples"]
    for place, make in enumerate(makers):
        guidance = make(strength=1.0)
        result = tiny.sample(guidance, latent, 2)
        assert torch.equal(result["samples"], tiny.ksampler(guidance, latent, 2)["samples"]), place
        assert (result["samples"] - plain).abs().max() > 1e-3, place
        assert tiny.decode(result, guidance).shape == image.shape
        assert torch.equal(tiny.sample(make(strength=0.0), latent, 2)["samples"], plain), place
    assert FlowChefReport.execute(result, vae, guidance)[0].shape == image.shape


def slope_ratio(function, x, size):
    """A central difference along the gradient, against the gradient's own length."""
    with gradients():
        leaf = x.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(function(leaf), leaf)
    step = size * gradient / gradient.norm()
    return float((function(x + step) - function(x - step)) / (2 * size * gradient.norm()))


@torch.inference_mode()
def test_gradients_through_the_vae_and_the_model_match_finite_differences(demo, tiny, monkeypatch):
    image, ratios, evaluate = crops(demo, "face_00")[:, :32, :32], [], FlowChef.evaluate
    guidance, latent = tiny.guide(image, mask=hole(32, 32))
    codec = VaeCodec(tiny.rig.vae, tiny.rig.model.model.latent_format, image.shape[1:3])
    start = codec.from_samples(latent["samples"])
    ratios.append(slope_ratio(lambda x: codec.decode(x).sin().sum(), start, 0.02))

    def checked(self, denoiser, x, *rest):
        ratios.append(slope_ratio(lambda each: (denoiser(each) - start).square().sum(), x, 0.02))
        return evaluate(self, denoiser, x, *rest)

    monkeypatch.setattr(FlowChef, "evaluate", checked)
    tiny.sample(paper(guidance, backpropagate=True), latent, 1, denoise=0.5)
    assert ratios == pytest.approx([1, 1], rel=0.05)

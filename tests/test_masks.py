"""Soft and careless masks, and what is kept outside them, through the real executor."""

import pytest
import torch

from flowchef.cost_functions.masks import grow
from flowchef.cost_functions.resample import blur
from helpers import hole, psnr
from remote import N

RED = torch.tensor([0.9, 0.05, 0.05])
SPOT = torch.zeros(1, 128, 128)
SPOT[:, 62:82, 82:102] = 1


def spotted(demo):
    return demo.image().lerp(RED, SPOT[..., None])


def redness(image, mask):
    return float((image[..., 0] - image[..., 1])[mask > 0].mean())


def detail(image, mask):
    planes = image.movedim(-1, 1)
    return float((planes - blur(planes, 1.5)).movedim(1, -1)[mask > 0].std())


@pytest.mark.parametrize("opacity", [0.7, 0.8, 0.95, 0.98])
def test_what_is_plainly_painted_over_is_replaced(host, demo, opacity):
    mask = grow(SPOT, 3)
    result = host.restore(spotted(demo), mask=opacity * mask)
    assert torch.equal(result, host.restore(spotted(demo), mask=mask))
    assert redness(result, SPOT) < redness(demo.image(), SPOT) + 0.05


@pytest.mark.parametrize("kind", ["edit", "hold", "where"])
def test_a_brush_stroke_and_a_residue_mean_the_same_on_every_node(host, demo, kind):
    def run(mask):
        image = demo.image()[:, 32:96, 32:96]
        jobs = {
            "edit": host.edit(image, "rose", mask=mask),
            "hold": (host.hold(image, mask=mask), N.VAEEncode(pixels=image, vae=host.vae)),
            "where": host.guide(image, greyscale=True, where=mask),
        }
        return host.run(*jobs[kind], 2)

    assert torch.equal(run(0.7 * hole(64, 64) + 1 / 255), run(hole(64, 64)))


@pytest.mark.parametrize("shape", ["half", "feathered"])
def test_a_grey_mask_keeps_the_detail_that_differential_diffusion_does(host, demo, shape):
    image, mask = demo.image("rose_00"), 0.5 * grow(hole(), 16)
    if shape == "feathered":
        padded = N.ImagePadForOutpaint(image=image[:, :, :96], left=0, top=0, right=32, bottom=0, feathering=40)
        image, mask = host.fetch(image=padded), host.fetch(image=N.MaskToImage(mask=padded[1]))[..., 0]
    latent = N.SetLatentNoiseMask(samples=N.VAEEncode(pixels=image, vae=host.vae), mask=mask)
    stock = host.decode(host.ksampler(None, latent, 8, subject="rose", model=N.DifferentialDiffusion(model=host.model)))
    grey = ((mask > 0.05) & (mask < 0.6)).float()
    assert detail(host.restore(image, 8, "rose", mask=mask), grey) > 0.97 * detail(stock, grey)


@pytest.mark.parametrize("inputs", [{}, {"blur_sigma": -1.0}], ids=["alone", "measured"])
def test_an_outline_left_by_a_mask_stays_on_the_rim(host, demo, inputs):
    mask = 1 - grow(1 - SPOT, 1)
    result = host.restore(spotted(demo), 8, mask=mask, **inputs)
    assert torch.equal(result[mask == 0], spotted(demo)[mask == 0])
    assert redness(result, 1 - grow(1 - SPOT, 3)) < redness(demo.image(), SPOT) + 0.08


def test_a_white_line_on_the_edge_does_not_brighten_an_outpainting(host, demo):
    image, mask = demo.image("rose_00").clone(), torch.zeros(1, 128, 128)
    mask[..., 88:] = 1
    clean = host.restore(image, 8, "rose", mask=mask)
    image[:, :, 87] = 1
    assert abs((host.restore(image, 8, "rose", mask=mask) - clean)[mask > 0].mean()) < 15 / 255


@pytest.mark.parametrize("inputs", [{}, {"noise": 0.02}], ids=["alone", "noise"])
def test_a_low_denoise_redraws_the_original_lightly(host, demo, inputs):
    image, mask = (spotted(demo) + inputs.get("noise", 0) * torch.randn(1, 128, 128, 3)).clamp(0, 1), grow(SPOT, 10)
    guidance, latent = host.guide(image, mask=mask, **inputs)
    plain = N.SetLatentNoiseMask(samples=N.VAEEncode(pixels=image, vae=host.vae), mask=mask)
    own, plain = (N.RepeatLatentBatch(samples=each, amount=4) for each in (latent, plain))
    light, whole = (host.run(guidance, own, 8, denoise=each)[:, mask[0] > 0] for each in (0.3, 1.0))
    stock = host.decode(host.sample(host.hold(image, strength=0.0), plain, 8, denoise=0.3))[:, mask[0] > 0]
    original = image[mask > 0]
    assert psnr(light, original) > max(psnr(stock, original) - 1, psnr(whole, original) + 1.5)


def test_a_low_denoise_does_not_keep_the_hosts_grey_padding(host, demo):
    padded = N.ImagePadForOutpaint(image=demo.image("rose_00") / 3, left=0, top=0, right=32, bottom=0, feathering=0)
    assert host.restore(padded, denoise=0.3, mask=padded[1])[:, :, 128:].mean() < 0.25


def test_a_lower_strength_is_a_gentler_edit_and_keeps_the_rest(host, demo):
    image, mask, changes = demo.image("daisy_01"), grow(hole(), 16), []
    for strength in (0.2, 0.5, 0.95):
        result = host.run(*host.edit(image, "daisy", mask=mask, strength=strength), 8, subject="sunflower")
        assert torch.equal(result[mask == 0], image[mask == 0])
        changes.append((result - image).abs().mean())
    assert changes == sorted(changes)


@pytest.mark.parametrize("strength", [0.05, 0.6])
def test_restore_keeps_the_rest_at_any_strength(host, demo, strength):
    image, mask = demo.image()[:, 32:96, 32:96], hole(64, 64)
    for inputs in ({"mask": mask}, {"where": mask, "greyscale": True}):
        assert torch.equal(host.restore(image, strength=strength, **inputs)[mask == 0], image[mask == 0])


def free(host, samples, guidance, output=1):
    return host.fetch(
        image=N.MaskToImage(mask=N.FlowChefDecode(samples=samples, vae=host.vae, guidance=guidance)[output])
    )[..., 0]


@pytest.mark.parametrize("then", ["strength", "refiner", "steered refiner", "hold", "stock sampler", "seed"])
def test_a_found_mask_stays_the_same(host, demo, then):
    image = torch.tensor([0.2, 0.3, 0.15]).repeat(1, 96, 96, 1)
    image[:, 32:, :64] = demo.image("daisy_01")[:, ::2, ::2]
    guidance, latent = host.edit(image, "daisy")
    samples = host.sample(guidance, latent, subject="sunflower")
    found = free(host, samples, guidance)
    if then.endswith("refiner"):
        samples = host.ksampler(
            guidance if "steered" in then else None, samples, 8, subject="sunflower", start=6, add_noise="enable"
        )
    elif then == "stock sampler":
        samples = host.ksampler(guidance, latent, subject="sunflower")
    else:
        others = {"strength": host.edit(image, "daisy", strength=0.5)[0], "hold": host.hold(image, guidance=guidance)}
        guidance = others.get(then, guidance)
        samples = host.sample(guidance, latent, seed=2, subject="sunflower")
    assert 0.05 < found.mean() < 0.7 and torch.equal(free(host, samples, guidance), found)
    assert torch.equal(host.decode(samples, guidance)[found == 0], image[found == 0])


def test_a_found_mask_that_was_lost_is_an_error(host, demo):
    guidance, latent = host.edit(demo.image("daisy_01")[:, ::2, ::2], "daisy")
    refined = host.ksampler(None, host.ksampler(guidance, latent, 2, subject="rose"), start=3, add_noise="enable")
    with pytest.raises(RuntimeError, match="Make the edit with the Steered sampler"):
        host.decode(refined, guidance)


@pytest.mark.parametrize("kind", ["noise", "hold"])
def test_the_decode_gives_back_the_mask(host, demo, kind):
    image, mask = (demo.image()[:, 32:96, 32:96] + 0.05 * torch.randn(1, 64, 64, 3)).clamp(0, 1), hole(64, 64)
    guidance, latent = host.guide(image, mask=mask, noise=0.05)
    guidance = host.hold(image, mask=mask) if kind == "hold" else guidance
    assert torch.equal(free(host, host.sample(guidance, latent, 2), guidance), mask)


def test_transparency_comes_back_at_the_results_size(host, demo):
    clear = torch.zeros(1, 32, 32)
    clear[:, :, :8] = 1
    image = N.JoinImageWithAlpha(image=demo.image()[:, ::4, ::4], alpha=N.InvertMask(mask=1 - clear))
    guidance, latent = host.guide(image, scale=2)
    alpha = free(host, host.sample(guidance, latent, 2), guidance, 2)
    assert alpha.shape == (1, 64, 64) and alpha[..., :15].min() == 1 and alpha[..., 17:].max() == 0

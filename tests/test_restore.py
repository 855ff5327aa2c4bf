"""DegradationLoss, the sampler and the decode, on the demo model."""

import nodes
import pytest
import torch

from flowchef.benchmarks.meters import metered
from flowchef.cost_functions import inpainting
from flowchef.cost_functions.operators import Degradation, blur_kernel
from helpers import hole, psnr, shrunk

LINE = torch.eye(7)[None, :, :, None].expand(1, 7, 7, 3)


def crop(demo, height=48, width=48):
    return demo.image()[:, 40 : 40 + height, 40 : 40 + width]


def test_inpainting_keeps_known_pixels_and_ignores_what_is_under_the_mask(demo):
    image, mask = crop(demo), hole(48, 48)
    inside = mask[..., None] > 0
    black, white, noise = (
        demo.restore(torch.where(inside, paint, image), mask=mask) for paint in (0, 1, torch.rand_like(image))
    )
    assert torch.equal(black, white) and torch.equal(black, noise)
    assert torch.equal(black * ~inside, image * ~inside)
    assert psnr(black, image) > 22


@pytest.mark.parametrize(
    "inputs",
    [
        {"scale": 4},
        {"blur_sigma": 2.0},
        {"kernel": LINE},
        {"greyscale": True},
        {"scale": 2, "blur_sigma": 1.0, "kernel": LINE, "greyscale": True, "mask": hole(64, 64)},
    ],
    ids="+".join,
)
def test_the_observation_is_honoured_by_both_decoders(demo, inputs):
    kernel = blur_kernel(inputs.get("blur_sigma", 0), torch.eye(7) / 7 if "kernel" in inputs else None)
    operator, known = Degradation(inputs.get("scale", 1), kernel, "greyscale" in inputs), 1 - inputs.get("mask", 0)
    observed = operator(demo.image().movedim(-1, 1))
    guidance, latent = demo.guide(observed.movedim(1, -1), **inputs)
    samples = demo.sample(guidance, latent, steps=6)
    for decoder, least in ((guidance, 38), (None, 25)):
        assert psnr(known * operator(demo.decode(samples, decoder).movedim(-1, 1)), known * observed) > least


def test_lost_colour_comes_back(demo):
    grey = demo.image().mean(-1, keepdim=True)
    red, _, blue = demo.restore(grey, steps=8, greyscale=True)[0, 60:100, 44:84].mean((0, 1))
    assert red > blue + 0.1


@pytest.mark.parametrize(("height", "width", "scale"), [(45, 37, 1), (17, 70, 3), (1, 1, 2), (5, 3, 16)])
def test_the_result_has_the_exact_size_and_place(demo, height, width, scale):
    image = crop(demo, height, width)
    result = demo.restore(image, scale=scale, mask=hole(height, width) if scale == 1 else None, noise=0.0)
    assert result.shape == (1, scale * height, scale * width, 3)
    assert psnr(shrunk(result, scale)[:, : height // 3 + 1], image[:, : height // 3 + 1]) > 35


def test_alpha_half_precision_and_a_flat_mask_of_another_size_change_nothing(demo):
    image, mask = crop(demo).half().float(), hole(48, 48)
    expected = demo.restore(image, mask=mask)
    assert torch.equal(demo.restore(torch.cat([image, mask[..., None]], -1).half(), mask=mask[0].half()), expected)
    doubled = mask.repeat_interleave(2, 1).repeat_interleave(2, 2)
    assert torch.equal(demo.restore(image, mask=doubled)[:, :15], expected[:, :15])


def test_an_empty_mask_is_no_mask(demo):
    assert torch.equal(
        demo.restore(crop(demo, 16, 16), scale=2, mask=torch.zeros(64, 64)), demo.restore(crop(demo, 16, 16), scale=2)
    )


def test_a_full_mask_is_plain_generation(demo):
    guidance, latent = demo.guide(crop(demo), mask=torch.ones(1, 48, 48))
    assert torch.equal(demo.decode(demo.sample(guidance, latent), guidance), demo.decode(demo.ksampler(None, latent)))


def test_a_thin_scratch_is_repaired(demo):
    image, mask = crop(demo), torch.zeros(1, 48, 48)
    mask[:, :, 21:23] = 1
    assert (
        psnr(demo.restore(image.masked_fill(mask[..., None] > 0, 1), mask=mask)[:, :, 21:23], image[:, :, 21:23]) > 24
    )


@pytest.mark.parametrize("denoise", [0.7, 1])
def test_no_step_at_the_rim_on_a_smooth_wall(demo, denoise):
    wall = torch.linspace(0.3, 0.7, 64).view(1, 1, 64, 1).expand(1, 64, 64, 3)
    mask = hole(64, 64)
    result = demo.restore(wall, steps=8, subject="", denoise=denoise, mask=mask)
    assert result.diff(dim=1).abs()[mask.diff(dim=1) != 0].mean() < 0.01


def test_a_feathered_mask_blends_gradually(demo):
    image, mask = crop(demo), torch.linspace(-0.5, 1.5, 48).clamp(0, 1).expand(1, 48, 48)
    change = (demo.restore(image, mask=mask) - image).abs().mean((0, 1, 3)).view(4, 12).mean(1)
    assert change[0] == 0 and (change.diff() > 0).all()


def test_outpainting_through_the_hosts_pad_node(demo):
    image, mask = nodes.ImagePadForOutpaint().expand_image(demo.image()[:, :, :88], 0, 0, 40, 0, 8)
    result = demo.restore(image, steps=8, mask=mask)
    assert torch.equal(result[:, :, :80], image[:, :, :80])
    assert torch.equal(result, demo.restore(demo.image(), steps=8, mask=mask))  # the grey padding plays no part
    assert result.diff(dim=2)[:, :, 87].abs().mean() < 0.3 * image.diff(dim=2)[:, :, 87].abs().mean()


@pytest.mark.parametrize(("pictures", "masks", "latents"), [(1, 3, 3), (3, 1, 3), (1, 1, 3), (3, 3, 1)])
def test_a_batch_of_one_is_broadcast(demo, pictures, masks, latents):
    image = torch.cat([crop(demo, 32, 32).roll(5 * place, 1) for place in range(pictures)])
    mask = torch.cat([hole(32, 32).roll(5 * place, 2) for place in range(masks)])
    guidance, _ = demo.guide(image, mask=mask)
    result = demo.decode(demo.sample(guidance, {"samples": torch.zeros(latents, 16, 4, 4)}), guidance)
    known = (mask == 0)[..., None].expand(3, -1, -1, 3)
    assert torch.equal(result[known], image.expand(3, -1, -1, -1)[known])


def test_chained_guidances_are_all_met_in_either_order(demo):
    image, mask = crop(demo), hole(48, 48)
    goals = [(image, {"mask": mask}), (shrunk(image, 4), {"scale": 4})]
    for first, second in (goals, goals[::-1]):
        guidance, latent = demo.guide(second[0], **second[1], guidance=demo.guide(first[0], **first[1])[0])
        result = demo.decode(demo.sample(guidance, latent), guidance)
        assert torch.equal(result[mask == 0], image[mask == 0])
        assert psnr(shrunk(result, 4), shrunk(image, 4)) > 35


def test_a_lower_strength_holds_less(demo):
    small = shrunk(demo.image(), 4)
    fits = [
        psnr(shrunk(demo.decode(demo.sample(*demo.guide(small, scale=4, strength=each), 8)), 4), small)
        for each in (0, 0.3, 1)
    ]
    assert fits[0] + 2 < fits[1] < fits[2] - 2


@pytest.mark.parametrize(("inputs", "most"), [({"mask": hole(32, 32)}, 9), ({"scale": 2}, 25)])
def test_one_call_a_step_and_a_bounded_number_of_vae_passes(demo, inputs, most):
    guidance, latent = demo.guide(crop(demo, 32, 32), **inputs)
    with metered() as cost:
        demo.sample(guidance, latent, steps=50)
    assert cost["calls"] == 50
    assert 0 < cost["vae"] <= most


def test_only_the_surroundings_of_each_hole_pass_through_the_vae(demo, monkeypatch):
    image, mask = demo.image().repeat(1, 1, 3, 1)[:, 32:93, :381], torch.zeros(2, 61, 381)
    mask[0, 20:40, 10:30] = mask[1, 30:, 360:] = 1
    guidance, latent = demo.guide(image, mask=mask)
    network, widths = demo.rig.vae.first_stage_model.taesd_decoder, set()
    with network.register_forward_pre_hook(lambda _, args: widths.add(args[0].shape[-1])):
        windowed = demo.sample(guidance, latent)
    assert widths == {12, 11}
    monkeypatch.setattr(inpainting, "CONTEXT", 100)
    assert psnr(demo.decode(windowed), demo.decode(demo.sample(guidance, latent))) > 45

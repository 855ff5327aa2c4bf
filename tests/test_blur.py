"""The blur that is measured, and what becomes of one that is stated."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torchvision.transforms.v2.functional import center_crop, pil_to_tensor

from flowchef.benchmarks.damage import KINDS, Damage, streak
from flowchef.cost_functions.resample import blur, resize
from flowchef.nodes import FlowChefReport
from helpers import SHARED, as_kernel, psnr
from remote import N


def spoilt(demo, damage, name="face_00"):
    return damage(demo.image(name).movedim(-1, 1), 3).movedim(1, -1)


@torch.inference_mode()
def restored(demo, image, **inputs):
    """The result, and what Check the result says."""
    guidance, latent = demo.guide(image, **{"blur_sigma": -1.0} | inputs)
    samples = demo.sample(guidance, latent, 3)
    return demo.decode(samples, guidance), FlowChefReport.execute(samples, demo.rig.vae, guidance)[1]


@pytest.mark.parametrize(
    ("damage", "words", "sizes"),
    [
        (Damage(gaussian=2, noise=0.004), r"soft focus, like a blur_sigma of (\S+)\. ", [2]),
        (Damage(defocus=4, noise=0.004), r"missed focus.* (\d+) pixels wide", [8]),
        (Damage(shake=11, noise=0.004), r"shake about (\d+) pixels long, at (\d+) degrees", [11, 15.4]),
        (Damage(gaussian=3, shrink=2, noise=0.004), r"blur_sigma of (\S+)\. ", [3]),
    ],
)
def test_a_blur_is_measured_undone_and_named(host, demo, damage, words, sizes):
    image = spoilt(demo, damage)
    guidance, latent = host.guide(image, blur_sigma=-1.0, scale=damage.scale)
    samples = host.sample(guidance, latent)
    text = host.fetch(text=N.FlowChefReport(samples=samples, vae=host.vae, guidance=guidance)[1])
    assert list(map(float, re.search(words, text).groups())) == pytest.approx(sizes, rel=0.15)
    before = resize(image.movedim(-1, 1), (128, 128), "bicubic").movedim(1, -1)
    assert psnr(host.decode(samples, guidance), demo.image()) > psnr(before, demo.image()) + 1.5


def test_a_wide_blur_in_a_large_picture_is_measured(demo):
    tiles = torch.cat([each.pixels for each in demo.rig.report[:9]]).view(3, 3, 3, 128, 128)
    truth = tiles.permute(2, 0, 3, 1, 4).reshape(1, 3, 384, 384)
    goal = demo.guide(Damage(defocus=12, noise=0.004)(truth, 0).movedim(1, -1), blur_sigma=-1.0)[0].links[0].goal
    assert float(re.search(r"(\d+) pixels wide", goal.repairs[0].diagnosis.text)[1]) == pytest.approx(24, abs=1)


@pytest.mark.parametrize("sigma", [-1.0, 2.0])
def test_a_sharp_picture_is_left_as_it_is(demo, sigma):
    example = Image.open(Path(os.environ["COMFYUI_PATH"], "input", "example.png")).convert("RGB")
    drawing = torch.from_numpy(np.array(example))[None, 250:378, 250:378] / 255
    for image in (drawing, *(demo.image(name) for name in ("face_00", "daisy_00", "sunflower_00"))):
        result, text = restored(demo, image, blur_sigma=sigma)
        assert torch.equal(result, image) and "is sharp" in text


def test_a_stated_blur_is_used_as_far_as_the_picture_has_it(demo):
    image = spoilt(demo, Damage(gaussian=1.5, noise=0.004))
    for sigma, words in ((1.0, "has the blur that you stated"), (1.5, "has the blur"), (3.0, "does not have the blur")):
        result, text = restored(demo, image, blur_sigma=sigma)
        assert words in text and psnr(result, demo.image()) > psnr(image, demo.image()) + 1


def test_a_kernel_works_off_centre_upside_down_or_on_a_ground_that_is_not_black(demo):
    hook = np.zeros((13, 13))
    hook[4, 4:12] = hook[4:12, 4] = 1
    image = torch.from_numpy(ndimage.convolve(demo.image(), hook[None, ..., None] / hook.sum()))
    image = (255 * image).round() / 255
    expected = restored(demo, image, blur_sigma=0.0, kernel=as_kernel(hook))[0]
    assert psnr(expected, demo.image()) > psnr(image, demo.image()) + 4
    for drawn in (np.pad(hook, ((0, 30), (21, 0))), hook[::-1, ::-1].copy(), np.pad(hook, 20) + 0.03):
        assert psnr(restored(demo, image, blur_sigma=0.0, kernel=as_kernel(drawn))[0], expected) > 45


def test_a_photograph_as_the_kernel_is_an_error_and_a_blur_is_not(demo):
    image = demo.image()[:, :16, :16]
    for each in [*demo.rig.report, *demo.rig.tuning]:
        for photograph in (each.pixels.movedim(1, -1), each.pixels.mean(1)[..., None]):
            with pytest.raises(ValueError, match="looks like a photograph"):
                demo.guide(image, kernel=photograph)
    bell = np.exp(-(np.mgrid[-15:16, -15:16] ** 2).sum(0) / 200)
    for kernel in (streak(40, 30), bell, np.ones((20, 20))):
        assert demo.guide(image, kernel=as_kernel(kernel))[1]["samples"].isfinite().all()


def test_each_picture_of_a_batch_has_its_own_blur(demo):
    images = [spoilt(demo, Damage(shake=9)), demo.image("daisy_00"), spoilt(demo, Damage(defocus=3))]
    result, text = restored(demo, torch.cat(images))
    assert re.search(r"(?s)1\..*shake.*2\..*is sharp.*3\..*missed focus", text)
    assert torch.equal(result[1], images[1][0])


def test_bars_and_scratches_on_a_soft_picture_do_not_ring(demo):
    truth, image = demo.image().clone(), spoilt(demo, Damage(gaussian=2, noise=0.004))
    truth[:, :14] = image[:, :14] = 0
    assert psnr(restored(demo, image)[0], truth) > psnr(image, truth) + 1.5
    truth[:, 30:100, 40] = image[:, 30:100, 40] = truth[:, 90, 20:110] = image[:, 90, 20:110] = 1
    assert psnr(restored(demo, image)[0], truth) > psnr(image, truth) - 1


@pytest.mark.parametrize("painted", [0.6, 0.75])
def test_where_restores_a_soft_face_in_a_sharp_scene_with_no_rim(host, demo, painted):
    radius = torch.hypot(*torch.meshgrid([torch.linspace(-1, 1, 128)] * 2, indexing="ij"))[None]
    soft = blur((radius < 0.58).float()[None], 2).movedim(1, -1)
    image, where = demo.image().lerp(spoilt(demo, Damage(gaussian=2)), soft), (radius < painted).float()
    result = host.restore(image, blur_sigma=-1.0, where=where)
    assert torch.equal(result[where == 0], image[where == 0])
    assert psnr(result, demo.image()) > psnr(image, demo.image()) + 1.5
    assert (result - image)[(radius - painted).abs() < 0.02].abs().mean() < 1 / 255


def test_where_with_a_mask_and_a_residue_changes_those_two_places_alone(demo):
    image, (where, mask) = spoilt(demo, Damage(noise=0.05)), torch.zeros(2, 1, 128, 128)
    where[:, :, 70:], mask[:, 20:40, 20:40] = 1, 1
    result = demo.restore(image, blur_sigma=-1.0, mask=mask, where=where.clamp(min=1 / 255))
    kept, inside = where + mask == 0, (slice(None), slice(None), slice(80, None))
    assert torch.equal(result[kept], image[kept]) and psnr(result[mask > 0], image[mask > 0]) < 30
    assert psnr(result[inside], demo.image()[inside]) > psnr(image[inside], demo.image()[inside]) + 3


@pytest.mark.parametrize("damage", [Damage(gaussian=1.5, noise=0.004), Damage(shake=9, noise=0.004)])
def test_stripes_survive_deblurring(demo, damage):
    blinds = 0.5 + 0.3 * torch.sin(torch.arange(128) * 2 * torch.pi / 6).view(1, -1, 1, 1)
    truth = torch.cat([blinds.expand(1, 128, 64, 3), demo.image()[:, :, 64:]], 2)
    image = damage(truth.movedim(-1, 1), 3).movedim(1, -1)
    assert psnr(restored(demo, image)[0], truth) > psnr(image, truth) - 1


@pytest.mark.skipif(not SHARED.is_dir(), reason="the photographs are not beside this checkout")
def test_masts_in_a_small_picture_are_not_taken_for_a_shake(demo):
    for path in sorted((SHARED / "data" / "photos" / "clean").iterdir()):
        image = KINDS["soft-small"](center_crop(pil_to_tensor(Image.open(path)), 160)[None] / 255, 1008)
        goal = demo.guide(image.movedim(1, -1), blur_sigma=-1.0)[0].links[0].goal
        assert not re.search(r"shake about \d\d", goal.repairs[0].diagnosis.text), path.name

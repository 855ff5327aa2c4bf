"""The noise that is measured, on damage made with Pillow and scipy."""

import pytest
import torch
import torch.nn.functional as F

from flowchef.benchmarks.damage import Damage
from flowchef.benchmarks.metrics import detail
from flowchef.cost_functions.colour import luma
from flowchef.cost_functions.masks import fill
from flowchef.cost_functions.restore.diagnosis import Hints, diagnose
from flowchef.cost_functions.restore.operators import Operator
from helpers import psnr, shrunk


def measured(picture, known=None):
    known = torch.ones_like(picture[:, :1]) if known is None else known
    return diagnose(Hints(Operator(2)), fill(picture, known), known, None).noise


def typical(demo, damage, change=lambda picture: (picture,)):
    """The median level that is measured, and the median true one."""
    pairs = []
    for seed, each in enumerate(demo.rig.report[::2]):
        damaged, clean = (
            damage(each.pixels, seed),
            Damage(shrink=damage.shrink, enlarged=damage.enlarged)(each.pixels, 0),
        )
        pairs.append([measured(*change(damaged)).level, (damaged - clean).std()])
    return torch.tensor(pairs).median(0).values.tolist()


@pytest.mark.parametrize("shrink", [1, 4])
@pytest.mark.parametrize("noise", [0, 0.02, 0.05])
def test_white_noise_is_measured(demo, shrink, noise):
    assert typical(demo, Damage(shrink=shrink, noise=noise))[0] == pytest.approx(noise, rel=0.2, abs=0.005)


@pytest.mark.parametrize(
    "damage",
    [
        Damage(grain=0.04, grain_size=0),
        Damage(grain=0.04),
        Damage(grain=0.04, grain_size=1.2),
        Damage(shrink=2, noise=0.05, enlarged=True),
        *(Damage(jpeg=quality, turned=turned) for quality in (20, 50, 80) for turned in (False, True)),
        Damage(shrink=1.6, jpeg=40, enlarged=True),
    ],
    ids=repr,
)
def test_grain_and_jpeg_error_are_measured(demo, damage):
    found, true = typical(demo, damage)
    assert found == pytest.approx(true, rel=0.3)


def test_coarse_grain_is_told_from_fine(demo):
    picture = demo.image().movedim(-1, 1)
    assert [measured(Damage(grain=0.04, grain_size=size)(picture, 0)).is_coarse for size in (0, 1)] == [False, True]


@pytest.mark.parametrize("damage", [Damage(jpeg=35, turned=True), Damage(shrink=1.6, jpeg=35, enlarged=True)], ids=repr)
def test_a_jpegs_quality_and_size_are_found_though_it_was_moved(demo, damage):
    jpeg = measured(damage(demo.image().movedim(-1, 1), 0)[..., 3:, 5:]).jpeg
    assert jpeg.quality == pytest.approx(35, abs=1) and jpeg.zoom == pytest.approx(damage.shrink, rel=0.01)


def test_no_jpeg_is_found_where_there_was_none(demo):
    assert not any(measured(Damage(gaussian=1, noise=0.01)(each.pixels, 0)).jpeg for each in demo.rig.report)


@pytest.mark.parametrize("damage", [Damage(noise=0.04), Damage(grain=0.04)], ids=repr)
@pytest.mark.parametrize(
    "change",
    [
        lambda picture: (F.pad(picture, (0, 0, 40, 40)),),
        lambda picture: (F.pad(picture, (30, 30, 30, 30), value=0.4),),
        lambda picture: (picture, (torch.rand_like(picture[:, :1]) > 0.1).float()),
        lambda picture: (picture, torch.full_like(picture[:, :1], 254 / 255)),
    ],
    ids=["letterbox", "grey margin", "speckled mask", "mask residue"],
)
def test_bars_and_careless_masks_do_not_hide_noise(demo, damage, change):
    assert typical(demo, damage, change)[0] == pytest.approx(typical(demo, damage)[0], rel=0.25)


@pytest.mark.parametrize("damage", [Damage(noise=0.03), Damage(jpeg=40)], ids=repr)
def test_a_large_picture_is_measured_from_a_sample(demo, damage):
    tiles = torch.cat([each.pixels for each in demo.rig.report[:12]]).view(3, 4, 3, 128, 128)
    truth = tiles.permute(2, 0, 3, 1, 4).reshape(1, 3, 384, 512).repeat(1, 1, 2, 2)[..., :761, :1001]
    file = damage(truth, 0)
    assert measured(file).level == pytest.approx(damage.noise or luma(file - truth).std().item(), rel=0.3)


def test_noise_stays_out_of_the_result_unless_the_user_says_there_is_none(demo):
    noisy = (shrunk(demo.image(), 2) + 0.05 * torch.randn(1, 64, 64, 3)).clamp(0, 1)
    found, trusted = demo.restore(noisy, scale=2), demo.restore(noisy, scale=2, noise=0.0)
    assert psnr(found, demo.image()) > psnr(trusted, demo.image()) + 2
    assert detail(found.movedim(-1, 1), torch.ones(())) < 1.1 * detail(demo.image().movedim(-1, 1), torch.ones(()))
    assert psnr(demo.decode(demo.sample(*demo.guide(noisy, scale=2))), demo.image()) > 24  # by the steering alone


def test_a_noise_level_alone_denoises(demo):
    noisy = (demo.image() + 0.08 * torch.randn(1, 128, 128, 3)).clamp(0, 1)
    guidance, latent = demo.guide(noisy, noise=0.08)
    samples = demo.sample(guidance, latent)
    assert psnr(demo.decode(samples, guidance), demo.image()) > psnr(noisy, demo.image()) + 4
    assert psnr(demo.decode(samples), demo.image()) > psnr(noisy, demo.image()) + 2  # by the steering alone

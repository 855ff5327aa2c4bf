import pytest
import torch

from flowchef.benchmarks.metrics import detail
from flowchef.benchmarks.tasks import Task
from flowchef.cost_functions.noise import estimate_noise
from flowchef.cost_functions.operators import luma
from helpers import psnr, shrunk


def median_estimate(pictures):
    return float(torch.tensor([estimate_noise(each, torch.ones_like(each[:, :1])) for each in pictures]).median())


def damaged(demo, task):
    return [task.damage(each.pixels, seed)["image"].movedim(-1, 1) for seed, each in enumerate(demo.rig.report)]


@pytest.mark.parametrize("scale", [1, 4])
@pytest.mark.parametrize("noise", [0, 0.02, 0.05])
def test_white_noise_is_measured(demo, scale, noise):
    assert median_estimate(damaged(demo, Task(scale=scale, noise=noise))) == pytest.approx(noise, rel=0.2, abs=0.005)


def test_grain_in_brightness_alone_is_measured(demo):
    grainy = [
        (luma(each.pixels) + 0.04 * torch.randn(128, 128)).clamp(0, 1).expand(1, 3, -1, -1) for each in demo.rig.report
    ]
    assert median_estimate(grainy) == pytest.approx(0.04, rel=0.25)


@pytest.mark.parametrize("quality", [20, 50, 80])
def test_jpeg_error_is_measured(demo, quality):
    files = damaged(demo, Task(jpeg=quality))
    errors = [luma(file - each.pixels).std() for file, each in zip(files, demo.rig.report, strict=True)]
    assert median_estimate(files) == pytest.approx(torch.stack(errors).median().item(), rel=0.3)


def test_noise_stays_out_of_the_result_unless_the_user_says_there_is_none(demo):
    noisy = (shrunk(demo.image(), 2) + 0.05 * torch.randn(1, 64, 64, 3)).clamp(0, 1)
    measured, trusted = demo.restore(noisy, scale=2), demo.restore(noisy, scale=2, noise=0.0)
    assert psnr(measured, demo.image()) > psnr(trusted, demo.image()) + 2
    assert detail(measured.movedim(-1, 1), 1) < 1.1 * detail(demo.image().movedim(-1, 1), 1)


def test_a_noise_level_alone_denoises(demo):
    noisy = (demo.image() + 0.08 * torch.randn(1, 128, 128, 3)).clamp(0, 1)
    assert psnr(demo.restore(noisy, noise=0.08), demo.image()) > psnr(noisy, demo.image()) + 4


@pytest.mark.parametrize("task", [Task(noise=0.03), Task(jpeg=40)])
def test_a_large_picture_is_measured_from_a_sample(demo, task):
    tiles = torch.cat([each.pixels for each in demo.rig.report[:12]]).view(3, 4, 3, 128, 128)
    truth = tiles.permute(2, 0, 3, 1, 4).reshape(1, 3, 384, 512)[..., :381, :501]
    file = task.damage(truth, 0)["image"].movedim(-1, 1)
    assert median_estimate([file]) == pytest.approx(task.noise or luma(file - truth).std().item(), rel=0.3)

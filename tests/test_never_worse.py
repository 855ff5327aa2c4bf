"""Whatever happened to a picture, and whatever the user says of it, the result is no worse than the input."""

import random

import pytest
import torch

from flowchef.benchmarks.damage import Damage, disc, streak
from flowchef.benchmarks.photographs import untouched
from helpers import as_kernel, psnr


def any_damage(dice):
    blur = dice.choice([{}, {"gaussian": dice.uniform(0.5, 4)}, {"defocus": dice.uniform(1.5, 6)}])
    blur = dice.choice([blur, blur, blur, {"shake": dice.uniform(4, 15)}])
    grain = {"grain": dice.uniform(0.01, 0.06), "grain_size": dice.uniform(0.4, 1.5)}
    noise = dice.choice([{}, {"noise": dice.uniform(0.003, 0.08)}, grain])
    file = dice.choice([{}, {}, {"jpeg": dice.randint(20, 92), "turned": dice.random() < 0.5}])
    size = dice.choice([{}, {}, {}, {"shrink": 2}, {"shrink": dice.uniform(1.2, 3), "enlarged": True}])
    return Damage(**blur | noise | file | size)


def any_settings(dice, damage, seed):
    corner = torch.zeros(15, 15)
    corner[1, 1:9] = corner[1:6, 1] = 1
    kernels = [disc(dice.uniform(1, 9)), streak(dice.uniform(3, 30), dice.uniform(0, 180)), corner, torch.ones(5, 5)]
    stated = {"blur_sigma": dice.choice([-1, -1, 0.5, 1, 2, 2, 4, 64]), "noise": dice.choice([-1, -1, 0, 0.02, 0.2, 1])}
    drawn = stated | {"blur_sigma": dice.choice([-1, 0, 1]), "kernel": as_kernel(dice.choice(kernels))}
    told = damage.told(seed)
    return dice.choice([stated, stated, drawn, told | {"blur_sigma": told["blur_sigma"] or -1}])


def trial(studio, seed, steps=4):
    dice = random.Random(seed)
    truth, damage = dice.choice([*studio.rig.report, *studio.rig.tuning]), any_damage(dice)
    damaged, settings = damage(truth.pixels, seed), any_settings(dice, damage, seed)
    result = studio.restore(damaged.movedim(1, -1), steps, truth.prompt, scale=damage.scale, **settings)
    before, after = (psnr(each, truth.pixels) for each in (untouched(damaged, truth), result.movedim(-1, 1)))
    return before, after, damage, settings


@pytest.mark.parametrize("seed", range(30))
def test_never_more_than_2_db_under_the_input(demo, seed):
    before, after, damage, settings = trial(demo, seed)
    assert after >= before - 2, (damage, settings)


@pytest.mark.parametrize("seed", [134, 161, 204, 224, 251])
def test_nor_with_enlarged_noise_or_a_blur_in_64_pixels(testbed, seed):
    before, after, damage, settings = trial(testbed, seed)
    assert after >= before - 2, (damage, settings)

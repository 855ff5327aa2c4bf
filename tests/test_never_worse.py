"""Whatever happened to a picture, and whatever the user says of it, the result is no worse than the input."""

import random

import pytest
import torch
from PIL import Image

from flowchef.benchmarks.damage import Damage, disc, streak
from flowchef.benchmarks.photographs import untouched
from flowchef.benchmarks.rig import to_pixels
from helpers import SHARED, as_kernel, psnr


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


@pytest.mark.parametrize("seed", [130, 134, 161, 204, 213, 224, 251, 1239])
def test_nor_where_the_damage_is_easily_misread(testbed, seed):
    before, after, damage, settings = trial(testbed, seed)
    assert after >= before - 2, (damage, settings)


@pytest.mark.parametrize(
    ("scene", "top", "left", "damage", "seed"),
    [
        (15, 186, 248, Damage(shake=13.825, grain=0.0417, grain_size=1.407, jpeg=62), 50),
        (15, 186, 248, Damage(gaussian=3.8, noise=0.058, jpeg=87, turned=True), 471),
        (13, 195, 204, Damage(noise=0.0168), 152),
        (13, 100, 300, Damage(grain=0.007), 1),
        (13, 289, 578, Damage(noise=0.009), 2),
        (13, 315, 594, Damage(grain=0.028), 3),
    ],
)
def test_nor_when_a_jpeg_hides_grain_or_foliage_looks_like_it(testbed, scene, top, left, damage, seed):
    photograph = Image.open(SHARED / "data" / "photos" / "clean" / f"scene_{scene}.webp")
    truth = to_pixels(photograph.crop((left, top, left + 160, top + 160)), 160)
    damaged = damage(truth, seed)
    result = testbed.restore(damaged.movedim(1, -1), subject="", blur_sigma=-1.0)
    assert psnr(result.movedim(-1, 1), truth) >= psnr(damaged, truth) - 2

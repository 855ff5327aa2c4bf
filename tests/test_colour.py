"""Colour is invented when it is asked for, and only then."""

import pytest
import torch

from flowchef.benchmarks.damage import Damage
from flowchef.cost_functions.colour import chroma, luma


def grey(picture):
    return luma(picture).expand_as(picture).movedim(1, -1)


def colours(image):
    return chroma(image.movedim(-1, 1))


def rms(values):
    return values.square().mean().sqrt()


@pytest.mark.parametrize(
    "damage", [Damage(shrink=4), Damage(gaussian=2, grain=0.02), Damage(shrink=2, jpeg=50)], ids=repr
)
def test_black_and_white_stays_so_and_sepia_keeps_its_tint(demo, damage):
    image = damage(grey(demo.image().movedim(-1, 1)).movedim(-1, 1), 0).movedim(1, -1)
    assert colours(demo.restore(image, scale=damage.scale, blur_sigma=-1.0)).abs().max() < 0.5 / 255
    tint = torch.tensor([1, 0.85, 0.65])
    sepia = demo.restore(image * tint, scale=damage.scale, blur_sigma=-1.0)
    assert rms(colours(sepia / tint)) < 3 / 255


def assert_natural(studio, names):
    for name in names:
        guidance, latent = studio.guide(grey(studio.image(name).movedim(-1, 1)), greyscale=True)
        samples = studio.sample(guidance, latent, 8, subject=name[:-3])
        drawn, given = (grey(each.movedim(-1, 1)) for each in (studio.decode(samples), studio.image(name)))
        assert rms(drawn - given) < 0.12, name  # the colours are this picture's
        found = colours(studio.decode(samples, guidance))
        cast = found.mean((2, 3), keepdim=True)
        assert 0.025 < rms(found - cast) < 0.15 and rms(cast) < 1.7 * rms(found - cast), name


def test_flowers_come_out_neither_grey_nor_all_of_one_colour(demo):
    assert_natural(demo, ["rose_00", "sunflower_00", "tulip_00"])


def test_and_so_on_the_test_bed(testbed):
    assert_natural(testbed, ["rose_00", "sunflower_00", "tulip_00"])


def test_a_face_gets_skin_where_it_has_skin(demo):
    truth = demo.image()
    found = colours(demo.restore(grey(truth.movedim(-1, 1)), steps=8, greyscale=True))
    red, _, blue = found[0, :, 60:100, 44:84].mean((1, 2))
    assert red > blue + 0.1
    varied = [(each - each.mean((2, 3), keepdim=True)).flatten() for each in (found, colours(truth))]
    assert torch.cosine_similarity(*varied, 0) > 0.5


@pytest.fixture
def scene():
    """A shaded ball and a box of its brightness, on a grainy wall."""
    down, across = torch.meshgrid([torch.arange(96.0)] * 2, indexing="ij")
    ball, box = torch.hypot(down - 48, across - 30) < 22, ((down - 48).abs() < 20) & ((across - 74).abs() < 12)
    tones = torch.where(ball | box, 0.45 + down / 400, 0.25) + 0.008 * torch.randn(96, 96)
    return tones[None, :, :, None].expand(-1, -1, -1, 3), ball, box


@pytest.mark.parametrize("zoom", [1, 3])
def test_a_dab_fills_its_object_and_goes_no_further(host, scene, zoom):
    image, ball, _ = scene
    painting = image.clone()
    painting[:, 46:50, 28:32] = torch.tensor([0.1, 0.3, 0.9])
    painting = painting.repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
    result, plain = (host.restore(image, 6, "", **each) for each in ({"colours": painting}, {"greyscale": True}))
    red, _, blue = (result - plain)[0].unbind(-1)
    rim = torch.max_pool2d(ball[None].float(), 5, 1, 2)[0] > 0
    assert ((result[0, ..., 2] - result[0, ..., 0])[ball] > 0.3).float().mean() > 0.95
    assert (blue - red)[~rim].abs().mean() < 0.05 * (blue - red)[ball].mean()
    assert (luma(result.movedim(-1, 1)) - image[..., 0]).abs().mean() < 0.01


def test_each_dab_has_its_own_colour_and_white_means_none(demo, scene):
    image, ball, box = scene
    painting = image.clone()
    painting[:, 46:51, 28:33], painting[:, 46:50, 72:76] = 1, torch.tensor([0.9, 0.2, 0.2])
    found = colours(demo.restore(image, colours=painting))[0]
    assert rms(found[:, ball]) < 0.01 and found[0, box].median() > 0.25


def test_a_painting_of_another_shape_is_named(demo, scene):
    with pytest.raises(ValueError, match="colours image is 96 x 40, another shape"):
        demo.guide(scene[0], colours=scene[0][:, :40])

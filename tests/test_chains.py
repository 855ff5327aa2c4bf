"""Chained hard goals are one problem. Batches, windows and the report. All through the real executor."""

import random
from dataclasses import replace
from itertools import combinations_with_replacement

import pytest
import torch

from flowchef.cost_functions.colour import chroma, luma
from flowchef.cost_functions.resample import blur
from helpers import empty, hole, psnr
from remote import N

A, B = torch.zeros(2, 1, 48, 48)
A[:, 5:22, 4:21], B[:, 27:43, 22:44] = 1, 1
RESTORES = {
    "hole A": {"mask": A},
    "hole B": {"mask": B},
    "colourise": {"greyscale": True},
    "upscale": {"scale": 2},
    "deblur": {"blur_sigma": -1.0},
    "deblur A": {"blur_sigma": -1.0, "where": A},
    "deblur B": {"blur_sigma": -1.0, "where": B},
}
GOALS = [*RESTORES, "edit A", "edit B", "hold"]
CONFLICTS = [{"upscale", "deblur A"}, {"upscale", "deblur B"}]


@pytest.fixture(scope="module")
def image(demo):
    return blur(demo.image("daisy_01").movedim(-1, 1), 1.2)[..., 40:88, 40:88].movedim(1, -1).contiguous()


def chained(host, image, *names, guidance=None):
    latent = N.VAEEncode(pixels=image, vae=host.vae)
    for name in names:
        if name == "hold":
            guidance = host.hold(image, guidance=guidance)
        elif name in RESTORES:
            guidance, latent = host.guide(image, guidance=guidance, **RESTORES[name])
        else:
            guidance, latent = host.edit(image, "daisy", mask=A if "A" in name else B, guidance=guidance)
    return guidance, latent


def in_one_node(first, second):
    """None if no node could say both."""
    a, b = RESTORES.get(first), RESTORES.get(second)
    if a is None or b is None:
        return None
    if ("where" in a) != ("where" in b) and "mask" not in a | b:
        return {"blur_sigma": -1.0} if "deblur" in (first, second) else None
    return a | b | {name: a[name].maximum(b[name]) for name in ("mask", "where") if name in a and name in b}


@pytest.mark.parametrize(("first", "second"), list(combinations_with_replacement(GOALS, 2)))
def test_any_two_goals_in_any_order_give_what_one_would(host, image, first, second):
    seed = random.Random(first + second).randrange(2**32)

    def run(*job):
        return host.run(*job, 2, seed, "sunflower")

    if {first, second} in CONFLICTS:
        with pytest.raises(RuntimeError, match=r"Restore \(scale 2\) and Restore \(blur, where\) cannot both"):
            run(*chained(host, image, first, second))
        return
    result = run(*chained(host, image, first, second))
    if second in (first, "hold"):
        assert torch.equal(result, run(*chained(host, image, first)))
    elif inputs := in_one_node(first, second):
        assert torch.equal(result, run(*host.guide(image, **inputs)))
    torch.testing.assert_close(result, run(*chained(host, image, second, first)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("second", ["hole B", "edit B"])
def test_both_places_change_and_no_other(host, image, second):
    result = host.run(*chained(host, image, "hole A", second), subject="sunflower")
    assert all((result - image)[place > 0].abs().mean() > 0.02 for place in (A, B))
    assert torch.equal(result[A + B == 0], image[A + B == 0])


@pytest.mark.parametrize("second", ["hole A", "edit A", "deblur A"])
def test_colourising_goes_with_a_change_in_one_place(host, image, second):
    grey = luma(image.movedim(-1, 1)).movedim(1, -1).repeat(1, 1, 1, 3)
    result = host.run(*chained(host, grey, "colourise", second), 8, subject="sunflower").movedim(-1, 1)
    colour, change = chroma(result).abs().mean(1), (luma(result)[0] - grey[..., 0]).abs()
    assert colour[A == 0].mean() > 0.02 and colour[A > 0].mean() > 0.02
    assert change[A > 0].mean() > 2 * change[A == 0].mean()


def test_a_goal_given_to_both_the_model_and_the_sampler_counts_once(host, image):
    for name in ("hold", "hole A"):
        guidance, latent = chained(host, image, name)
        twice = replace(host, model=N.FlowChefApply(model=host.model, guidance=guidance))
        assert torch.equal(*(each.run(guidance, latent, denoise=0.5) for each in (host, twice)))


def test_two_pictures_that_each_give_a_part_make_a_collage(host, image):
    left = torch.zeros(1, 48, 48)
    left[..., :16] = 1
    result = host.run(*host.guide(1 - image, mask=1 - left.flip(2), guidance=host.guide(image, mask=1 - left)[0]))
    assert torch.equal(result[:, :, :16], image[:, :, :16]) and torch.equal(result[:, :, 32:], 1 - image[:, :, 32:])


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("hole A", "hole B", r"Restore \(mask\) and Restore \(mask\)"),
        ("colourise", "hole B", r"Restore \(greyscale\) and Restore \(mask\)"),
        ("edit A", "deblur", r"Edit and Restore \(blur\)"),
        ("hold", "edit A", "Edit and Hold"),
        ("hold", "hold", "Hold and a second Hold"),
    ],
)
def test_goals_for_different_pictures_are_refused_by_name(host, image, first, second, names):
    with pytest.raises(RuntimeError, match=f"{names} cannot both be met: their images differ"):
        host.run(*chained(host, 1 - image, second, guidance=chained(host, image, first)[0]))


def three(demo):
    return torch.cat([demo.image(name)[:, 40:88, 40:88] for name in ("face_00", "rose_00", "daisy_01")])


@pytest.mark.parametrize("sampler", ["sample", "ksampler"])
@pytest.mark.parametrize(("inputs", "item"), [("one", 2), ("three", 2), ("three", 0)])
def test_an_item_picked_from_a_batch_is_redrawn_as_it_was(host, demo, sampler, inputs, item):
    guidance, latent = host.guide(three(demo) if inputs == "three" else three(demo)[:1], mask=hole(48, 48))
    latent = latent if inputs == "three" else N.RepeatLatentBatch(samples=latent, amount=3)
    sample = getattr(host, sampler)
    whole = host.decode(sample(guidance, latent), guidance)
    before = sample(guidance, N.LatentFromBatch(samples=latent, batch_index=item, length=1))
    after = N.LatentFromBatch(samples=sample(guidance, latent), batch_index=item, length=1)
    for picked in (before, after):
        torch.testing.assert_close(host.decode(picked, guidance), whole[item, None], atol=1e-3, rtol=0)


def test_a_weak_goal_acts_at_a_low_denoise(host, demo):
    small = three(demo)[:1, ::2, ::2]
    other = N.VAEEncode(pixels=three(demo)[1:2], vae=host.vae)
    off, weak = (
        host.decode(host.sample(host.guide(small, scale=2, strength=each)[0], other, denoise=0.2)) for each in (0, 0.5)
    )
    assert psnr(weak[:, ::2, ::2], small) > psnr(off[:, ::2, ::2], small) + 3


@pytest.mark.parametrize(("shift", "steps", "window"), [(10.0, 4, {}), (3.0, 1, {}), (3.0, 4, {"start_percent": 0.7})])
def test_a_soft_goal_steers_on_any_schedule(host, demo, shift, steps, window):
    shifted, start = replace(host, model=N.ModelSamplingSD3(model=host.model, shift=shift)), empty(6)
    off, on = (
        shifted.run(
            host.soft("StyleGuidance", "dino", reference=three(demo)[1:2], strength=each, **window), start, steps
        )
        for each in (0.0, 1.0)
    )
    assert psnr(on, off) < 45


def test_a_window_within_one_step_gets_that_step(host, demo):
    def run(**inputs):
        return host.run(host.soft("StyleGuidance", "dino", reference=three(demo)[:1], **inputs), empty(6))

    within = run(start_percent=0.3, end_percent=0.45)
    assert torch.equal(within, run(start_percent=0.25, end_percent=0.5)) and not torch.equal(within, run(strength=0.0))


def test_the_report_gives_no_score_over_nothing(host, image):
    def report(guidance, latent, subject="face"):
        samples = host.sample(guidance, latent, 2, subject=subject)
        return host.fetch(text=N.FlowChefReport(samples=samples, vae=host.vae, guidance=guidance)[1])

    assert report(*host.guide(image, mask=A, strength=0.0)) == "Inpaint did not act: its strength is 0."
    assert report(*host.edit(image, "daisy"), "daisy").startswith("Edit did not act")
    assert "The rest" not in report(*host.edit(image, "daisy", preset="change style"))
    assert "levels" not in report(*host.guide(image, mask=torch.full((1, 48, 48), 0.5)))
    assert report(host.hold(image), empty(6)).startswith("Hold held nothing")
    assert "Hold did not act: Edit keeps" in report(*chained(host, image, "hold", "edit A"))

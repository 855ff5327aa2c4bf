"""SourceHoldGuidance, on a demo model that is made to draw a known edit with a known drift."""

from functools import partial

import pytest
import torch

from flowchef.benchmarks.drifting import DriftingEdit
from flowchef.benchmarks.hold import edited, retouched, scores
from flowchef.benchmarks.retouches import RETOUCHES, subject
from flowchef.cost_functions.hold.drift import UNMOVED, measure, warped
from flowchef.cost_functions.hold.source import SourceHold
from flowchef.cost_functions.hold.tint import recoloured
from flowchef.cost_functions.masks import grow
from flowchef.cost_functions.resample import resize
from flowchef.host.codec import encode_stills, redrawn
from flowchef.nodes import SourceHoldGuidance
from helpers import hole, paper, psnr
from remote import N


def picture(demo, name="face_00"):
    return demo.image(name).movedim(-1, 1)


@torch.inference_mode()
def held(demo, source, drawn, edit, exact=False, **inputs):
    """The editor works on `drawn`, and is held to `source`."""
    (guidance,) = SourceHoldGuidance.execute(demo.rig.vae, source.movedim(1, -1), **{"strength": 1.0} | inputs).args
    latent = {"samples": encode_stills(demo.rig.vae, drawn)}
    samples = demo.with_cfg(1.0).ksampler(guidance, latent, model=edit.editor(demo.rig, edit.intended(drawn)))
    return demo.decode(samples, guidance if exact else None).movedim(-1, 1)


@pytest.mark.parametrize("seed", range(6))
def test_a_known_drift_is_measured_past_a_local_change(demo, seed):
    source = picture(demo, ("face_00", "rose_00", "tulip_01")[seed % 3])[..., : 128 - 8 * seed]
    edit = DriftingEdit.draw(seed, *source.shape[-2:])
    drifted = warped(edit.intended(source), edit.warp)[0] * edit.gain + edit.offset
    warp, colour = measure(drifted, source, torch.ones_like(source[:, :1]))
    assert (warp - torch.cat([edit.warp, torch.eye(3)[2:]]).inverse()[:2]).abs().max() * 64 < 0.25
    assert psnr(recoloured(source * edit.gain + edit.offset, colour), source) > 36


@pytest.mark.parametrize("other", ["rose_00", None])
def test_an_unrelated_or_flat_picture_is_left_alone(demo, other):
    source = picture(demo)
    unrelated = picture(demo, other) if other else torch.full_like(source, 0.3)
    assert measure(unrelated, source, torch.ones_like(source[:, :1])) is None


@pytest.mark.parametrize("change", ["night", "grey", "new background"])
def test_a_large_intended_change_is_not_taken_for_drift(demo, change):
    source, subject = picture(demo, "rose_00"), hole()[None].roll(20, 2).maximum(hole()[None].roll(-20, 2))
    wanted = {
        "night": source * 0.3,
        "grey": source.mean(1, keepdim=True).expand_as(source),
        "new background": picture(demo, "face_00").lerp(source, subject),
    }[change]
    goal = SourceHold(source, None, True, 1, 1, 8, partial(redrawn, demo.rig.vae))
    assert psnr(goal.corrected(wanted), wanted) > 25


@torch.inference_mode()
@pytest.mark.parametrize("masked", [False, True])
def test_drift_falls_to_a_third_and_the_change_survives(demo, masked):
    source, edit = picture(demo), DriftingEdit.draw(2, 128, 128)
    plain, ours = (
        scores(edited(demo.rig, source, edit, hold, masked=masked), edit.intended(source), source, edit.region)
        for hold in (False, True)
    )
    assert ours["drift"] < plain["drift"] / 3 and ours["survives"] > 0.9


def test_the_exact_decode_gives_back_the_trimmed_edge_and_the_sources_pixels(demo):
    source, edit = picture(demo)[..., :125, :99], DriftingEdit.draw(2, 120, 96)
    mask = torch.nn.functional.pad(edit.region, (1, 2, 2, 3))[0]
    result = held(demo, source, source[..., 2:122, 1:97], edit, exact=True, mask=mask)
    assert torch.equal(result[..., mask[0] == 0], source[..., mask[0] == 0])


def test_colour_and_geometry_have_their_own_strengths(demo):
    source, edit = picture(demo), DriftingEdit.draw(2, 128, 128)
    everywhere = torch.ones_like(source[:, :1])

    def left(**inputs):
        warp, colour = measure(held(demo, source, source, edit, **inputs), source, everywhere)
        return torch.stack([(warp - UNMOVED).norm(), (recoloured(source, colour) - source).abs().mean()])

    whole = left(strength=0.0)
    for inputs, expected in (({"colour": 0.0}, [0, 1]), ({"geometry": 0.0}, [1, 0]), ({"strength": 0.5}, [0.5, 0.5])):
        assert (left(**inputs) / whole).tolist() == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("size", [(64, 64), (200, 216)])
def test_a_source_of_another_size_is_held(demo, size):
    drawn, edit = picture(demo), DriftingEdit.draw(2, 128, 128)
    source = resize(drawn, [size[0]] * 2, "bicubic").clamp(0, 1)
    source = torch.nn.functional.pad(source, ((size[1] - size[0]) // 2,) * 2)
    assert psnr(held(demo, source, drawn, edit), edit.intended(drawn)) > 26


def test_an_upscaler_is_kept_true_to_the_small_original(demo):
    drawn, edit = picture(demo), DriftingEdit.draw(2, 128, 128)
    small = resize(drawn, (32, 32), "bicubic").clamp(0, 1)
    result = held(demo, small, drawn, edit, exact=True, allow_changes=False)
    assert psnr(resize(result, (32, 32), "bicubic"), small) > 40
    assert psnr(result, drawn) > psnr(resize(small, (128, 128), "bicubic"), drawn)


def test_what_cannot_be_held_is_named(demo):
    (guidance,) = SourceHoldGuidance.execute(demo.rig.vae, demo.image()[:, :64], 1.0).args
    with pytest.raises(ValueError, match="128 x 64, but the latent is 64 x 128"):
        demo.sample(guidance, {"samples": torch.zeros(1, 16, 16, 8)})
    with pytest.raises(ValueError, match="Paper settings"):
        demo.sample(paper(guidance), {"samples": torch.zeros(1, 16, 8, 16)})


@pytest.mark.parametrize("name", RETOUCHES)
@torch.inference_mode()
def test_a_fine_or_a_sweeping_edit_survives(demo, name):
    figures, (source, _, result) = retouched(demo.rig, name, picture(demo, "daisy_01"), 2)
    assert figures["survives"] > 0.9
    if name == "backdrop":
        inside = grow(1 - subject(source), 8)[0, 0] == 0
        assert (result - source)[..., inside].mean(2).abs().max() < 4 / 255


@pytest.mark.parametrize("seed", range(7))
def test_a_picture_that_was_redrawn_is_left_alone(host, demo, seed):
    source, start = demo.image()[:, ::2, ::2], N.EmptySD3LatentImage(width=64, height=64, batch_size=1)
    guidance = host.hold(source)
    plain = host.decode(host.ksampler(None, start, seed=seed))
    assert psnr(host.run(guidance, start, seed=seed), plain) > 100

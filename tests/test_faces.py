"""Faces, with the trained SFace and YuNet."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms.v2.functional import InterpolationMode, rotate

from flowchef.benchmarks import face_judge
from flowchef.benchmarks.meters import metered
from flowchef.host.codec import VaeCodec
from flowchef.nodes import AnchoredIDGuidance, FlowChefReport
from flowchef.steering.goal import Sample
from helpers import SHARED, empty, hole
from judging import SFACE, needs_faces

pytestmark = needs_faces


@pytest.fixture(scope="module")
def likeness():
    """By a recogniser that does not steer."""
    judge = face_judge.load(SHARED / "testbed" / "judges.py")
    return lambda first, second: judge(first.movedim(-1, 1), second.movedim(-1, 1))


@pytest.fixture
def person(testbed, encoders):
    @torch.inference_mode()
    def guide(reference, **inputs):
        return AnchoredIDGuidance.execute(encoders(SFACE.name), reference, vae=testbed.rig.vae, **inputs)[0]

    return guide


def test_the_default_draws_the_person_in_few_calls(testbed, person, likeness):
    reference = testbed.image("face_00")
    with metered() as cost:
        result = testbed.decode(testbed.sample(person(reference), empty(16, 32), 12))
    plain = testbed.decode(testbed.ksampler(None, empty(16, 32), 12))
    assert cost["calls"] <= 40
    assert likeness(result, reference) > max(0.55, likeness(plain, reference) + 0.25)
    assert (result - plain).abs().mean() < (result - reference).abs().mean()  # still the seed's picture


def test_two_people_take_a_face_each_and_do_not_blend(testbed, person, likeness):
    first, second = testbed.image("face_00"), testbed.image("face_03")
    pair = torch.cat([testbed.image("face_01"), testbed.image("face_02")], 2)
    guidance = person(second, iterations=12, guidance=person(first, iterations=12))
    latent = testbed.encode(pair)
    halves = testbed.decode(testbed.sample(guidance, latent, 8, denoise=0.4)).chunk(2, 2)
    scores = torch.tensor([[likeness(half, each) for half in halves] for each in (first, second)])
    assert sorted(scores.argmax(1).tolist()) == [0, 1]
    assert (scores.amax(1) - scores.amin(1)).min() > 0.1


def test_a_reference_means_its_largest_face_or_the_masked_one(testbed, person):
    large, small = testbed.image("face_00"), testbed.image("face_08")
    group = torch.cat([large, F.pad(small[:, ::2, ::2], (0, 0, 32, 32, 32, 32), value=0.5)], 2)

    def scores(**inputs):
        face = person(group, **inputs).links[0].goal.loss
        return [float(face(Sample(each.movedim(-1, 1))).value) for each in (large, small)]

    with torch.inference_mode():
        (near, far), (other, chosen) = scores(), scores(reference_mask=F.pad(hole(), (128, 0)))
    assert near < 0.2 < 0.5 < far and chosen < 0.3 < 0.5 < other


def test_no_face_is_an_error_in_the_reference_and_a_report_in_the_result(testbed, person, caplog):
    with pytest.raises(ValueError, match="No face was found in reference picture 2"):
        person(torch.cat([testbed.image(), testbed.image("daisy_00")]))
    guidance = person(testbed.image(), iterations=2)
    result = testbed.sample(guidance, empty(16, 32), subject="tulip")
    torch.testing.assert_close(
        result["samples"], testbed.ksampler(None, empty(16, 32), subject="tulip")["samples"], atol=1e-3, rtol=0
    )
    assert "found nothing to steer" in caplog.text
    with torch.inference_mode():
        assert "no face was found" in FlowChefReport.execute(result, testbed.rig.vae, guidance)[1]


@pytest.mark.parametrize("degrees", [50, 90, 180, 230])
@torch.inference_mode()
def test_a_face_is_found_at_any_turn_in_the_reference_and_in_the_result(testbed, person, degrees):
    upright = testbed.image("face_03").movedim(-1, 1)
    turned = rotate(upright, degrees, InterpolationMode.BILINEAR, expand=True, fill=0.5)
    for reference, result in ((upright, turned), (turned, upright)):
        face = person(reference.movedim(1, -1)).links[0].goal.loss
        assert float(face(Sample(result)).value) < float(face(Sample(reference)).value) + 0.05 < 0.2


def test_a_reference_that_is_cut_through_its_brows_says_so(testbed, person):
    person(testbed.image("face_03")[:, 16:])
    with pytest.raises(ValueError, match="cut off by the picture's edge"):
        person(testbed.image("face_03")[:, 46:])


def test_only_the_place_of_a_small_face_is_decoded_once_it_is_found(testbed, person, likeness, monkeypatch):
    reference, frame = testbed.image("face_00"), F.pad(testbed.image("face_03"), (0, 0, 208, 16, 64, 0), value=0.7)
    latent, guidance, widths, linearised = (
        testbed.encode(frame),
        person(reference, iterations=10),
        [],
        VaeCodec.linearised,
    )
    monkeypatch.setattr(VaeCodec, "linearised", lambda *args: widths.append(args[1].shape[-1]) or linearised(*args))
    face = testbed.decode(testbed.sample(guidance, latent, 4, denoise=0.3))[:, 64:, 208:336]
    assert widths[0] == 44 and len(widths) > 10 and max(widths[1:]) < 24
    assert likeness(face, reference) > likeness(testbed.image("face_03"), reference) + 0.2

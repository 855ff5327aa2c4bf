"""Faces, with the trained SFace and YuNet."""

import runpy

import pytest
import torch
import torch.nn.functional as F

from flowchef.benchmarks.meters import metered
from flowchef.nodes import AnchoredIDGuidance, FlowChefReport
from flowchef.steering.goal import Sample
from helpers import SHARED, empty, hole
from judging import SFACE, needs_faces

pytestmark = needs_faces


@pytest.fixture(scope="module")
def likeness():
    """By a recogniser that does not steer."""
    judge = runpy.run_path(SHARED / "testbed" / "judges.py")["likeness"]
    return lambda first, second: float(judge(first.movedim(-1, 1), second.movedim(-1, 1)))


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
    assert cost["calls"] <= 100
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
    large, small = testbed.image("face_00"), testbed.image("face_03")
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

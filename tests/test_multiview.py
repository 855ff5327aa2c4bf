"""A batch of views becomes one object: on the exact denoiser of a set of solids, and through the host."""

from dataclasses import replace

import nodes
import pytest
import torch
from comfy_extras.nodes_stable3d import StableZero123_Conditioning_Batched, SV3D_Conditioning

import families
from fields import aim
from flowchef.benchmarks.multiview import suite
from flowchef.benchmarks.multiview.solids import Solid
from flowchef.cost_functions.multiview.first_view import FirstView
from flowchef.cost_functions.multiview.goal import Multiview
from flowchef.cost_functions.multiview.turntable import Turntable
from flowchef.nodes import FlowChefApply, FlowChefReport, MultiviewGuidance
from flowchef.steering.default import DefaultMethod
from flowchef.steering.trajectory import Aim
from helpers import hole, paper, psnr, shrunk


def turntable(studio, strength=1.0, **inputs):
    return MultiviewGuidance.execute(studio.rig.vae, strength, **inputs)[0]


def batch(count, side=4):
    return {"samples": torch.zeros(count, 16, side, side)}


def test_views_that_would_pick_different_solids_show_one():
    steered, plain = (
        [suite.exact_views(DefaultMethod, strength, 12, seed) for seed in range(3)] for strength in (1, 0)
    )
    assert all(len(set(suite.nearest_solids(views))) > 3 for views in plain)
    shown = [set(suite.nearest_solids(views)) for views in steered]
    assert [*map(len, shown)] == [1, 1, 1] and len(set.union(*shown)) > 1
    assert suite.exact_figures(steered[0])["held-out PSNR"] > suite.exact_figures(plain[0])["held-out PSNR"] + 6


def test_the_other_views_follow_a_given_first_one():
    first = suite.truth()[0, 5, None]
    given = Aim(FirstView(aim(first).goal, suite.VIEWS), suite.PIXELS.encode(first))
    assert suite.nearest_solids(suite.exact_views(DefaultMethod, 1, 12, 0, given)) == [5] * suite.VIEWS


def test_the_cameras_stand_where_the_node_says():
    """The solids' own ray tracer is the witness, with Zero123's lens, which is not the one assumed."""
    views, between = Solid.drawn(0).seen([0, 40, 80, 120, 160], 32, 49, 30), torch.tensor([0.5, 2.5]) / 4
    truth = Solid.drawn(0).seen((160 * between).tolist(), 32, 49, 30)
    right, *wrong = (
        psnr(Multiview(Turntable(elevation, arc)).seen(views, arc * between, 32), truth)
        for elevation, arc in ((30, 160), (-30, 160), (30, -160))
    )
    assert right > 24 and right > max(wrong) + 1
    assert Turntable(0, 360).azimuths(4).tolist() == [0, 90, 180, 270]
    assert Turntable(0, -90).between(3).tolist() == [-22.5, -67.5]
    assert Turntable(0, 360).nearest(8, 4) == [0, 1, 1, 2, 2, 3, 3, 0]
    assert Turntable(0, 180).nearest(4, 2) == [
        0,
        0,
        1,
        1,
    ]


@torch.inference_mode()
def test_the_report_tells_one_object_from_several_and_shows_it_from_between(demo):
    def report(views):
        images, text = FlowChefReport.execute(demo.encode(views.movedim(1, -1)), demo.rig.vae, guidance).args
        return images, [float(line.split(" by ")[1].split()[0]) for line in text.splitlines()]

    guidance, azimuths = turntable(demo, elevation=15), [0, 60, 120, 180, 240, 300]
    images, levels = report(Solid.drawn(1).seen(azimuths, 32))
    _, mixed = report(torch.cat([Solid.drawn(at).seen([at], 32) for at in azimuths]))
    assert len(levels) == 6 and sum(mixed) > 2 * sum(levels)
    assert psnr(images[1::2].movedim(-1, 1), Solid.drawn(1).seen([at + 30 for at in azimuths], 32)) > 21


def test_both_nodes_steer_alike_and_strength_0_is_unsteered(demo):
    latent = {"samples": torch.zeros(3, 16, 4, 6)}
    plain, ours = demo.ksampler(None, latent)["samples"], demo.sample(turntable(demo), latent)["samples"]
    assert torch.equal(ours, demo.ksampler(turntable(demo), latent)["samples"])
    assert torch.equal(plain, demo.sample(turntable(demo, 0.0), latent)["samples"])
    assert ours.mean((2, 3)).var(0).mean() < 0.3 * plain.mean((2, 3)).var(0).mean()


def test_a_prompt_for_each_view_is_as_a_batch_of_prompts(demo):
    each = [demo.rig.encode(subject)[0] for subject in ("rose", "daisy")]
    tokens = torch.cat([each[at][0] for at in (0, 0, 1, 1)])
    batched = replace(demo.rig, encode=lambda text: [[tokens, {"pooled_output": tokens[:, 0]}]] if text else negative)
    negative = demo.rig.encode("")
    expected = replace(demo, rig=batched).sample(turntable(demo, arc=180), batch(4), 2)["samples"]
    found = demo.sample(turntable(demo, arc=180, prompts=each), batch(4), 2)["samples"]
    assert (found - expected).abs().max() < 0.01
    assert (demo.sample(turntable(demo, arc=180), batch(4), 2)["samples"] - expected).abs().max() > 0.1


@torch.inference_mode()
@pytest.mark.parametrize("damage", [{}, {"mask": hole(35, 33)}, {"scale": 2}], ids=["none", "hole", "small"])
def test_a_restored_picture_is_the_first_view_and_no_other(demo, damage):
    image = demo.image()[:, 40:75, 40:73]
    guidance, latent = demo.guide(image, guidance=turntable(demo), **damage)
    samples = demo.sample(guidance, nodes.RepeatLatentBatch().repeat(latent, 3)[0], 3, subject="rose")
    views = demo.decode(samples, guidance)
    if "scale" in damage:
        assert psnr(shrunk(views[:1], 2), image) > 30 > psnr(shrunk(views[1:], 2), image)
    else:
        kept = damage.get("mask", torch.zeros(1, 35, 33)) == 0
        assert torch.equal(views[:1][kept], image[kept]) and psnr(views[1:], image) < 30
    if damage:
        reordered = turntable(demo, guidance=demo.guide(image, **damage)[0])
        assert torch.equal(demo.decode(samples, reordered), views)
    for item in (0, 2):
        picked = nodes.LatentFromBatch().frombatch(samples, item, 1)[0]
        assert psnr(demo.decode(picked, guidance), views[item, None]) > 60


@torch.inference_mode()
@pytest.mark.parametrize("name", families.VIEW_MODELS)
def test_the_hosts_view_conditioned_models_are_steered(demo, name):
    rig = families.build(demo, name).rig
    given = families.VISION, demo.image(), rig.vae, 32, 32, 4, 0
    if name == "SV3D":
        made = SV3D_Conditioning.execute(*given).args
    else:
        made = StableZero123_Conditioning_Batched.execute(*given, 0, 0, 90).args
    models = [FlowChefApply.execute(rig.model, MultiviewGuidance.execute(rig.vae, each)[0])[0] for each in (1, 0)]
    steered, off, plain = (
        nodes.common_ksampler(model, 0, 3, 2.0, "euler", "simple", *made)[0]["samples"]
        for model in (*models, rig.model)
    )
    assert torch.equal(off, plain) and steered.isfinite().all() and not torch.allclose(steered, plain, atol=0.01)


def test_what_cannot_be_a_turntable_is_named(demo):
    with pytest.raises(ValueError, match="at least 2, but this one has 1"):
        demo.sample(turntable(demo), batch(1))
    with pytest.raises(ValueError, match="at least 3, but this one has 2"):
        demo.sample(turntable(demo, prompts=demo.rig.encode("rose") * 3), batch(2))
    with pytest.raises(ValueError, match="second Multiview"):
        turntable(demo, guidance=turntable(demo))
    with pytest.raises(ValueError, match="no algorithm for Multiview"):
        demo.sample(paper(turntable(demo)), batch(2))
    with pytest.raises(ValueError, match="Shrink the picture"):
        demo.sample(*demo.guide(demo.image(), guidance=turntable(demo), megapixels=0.005))

"""Soft goals. Their networks have random weights here; tests/test_faces.py has trained ones."""

import random
from dataclasses import replace

import comfy.sample
import comfy.samplers
import pytest
import torch
import torch.nn.functional as F

import judging
from fields import RUN, Field, Pixels, field, run
from flowchef.benchmarks.meters import metered
from flowchef.cost_functions.losses.function import Function
from flowchef.cost_functions.losses.label_map import read_legend
from flowchef.cost_functions.published import Published
from flowchef.host.chain import as_guidance
from flowchef.host.codec import VaeCodec
from flowchef.host.gradients import gradients, linearised, pull_back_in_tiles
from flowchef.host.patch import steer
from flowchef.nodes import AnchoredIDGuidance, ClassifierGuidance, FlowChefReport, SegmentationGuidance, StyleGuidance
from flowchef.steering import slopes
from flowchef.steering.default import DefaultMethod
from flowchef.steering.goal import Loss, Sample, Score
from flowchef.steering.published.flowchef import PaperSettings
from flowchef.steering.published.presets import FLUX, PRESETS
from flowchef.steering.published.rectifid import RectifID
from flowchef.steering.soft import RunningLoss, SoftGoal
from flowchef.steering.step import Step
from flowchef.steering.trajectory import Aim, Trajectory
from helpers import empty, hole, paper, psnr, shrunk

KINDS = ["subject", "rigid subject", "style", "style by CLIP", "class", "not the class", "layout"]


@pytest.fixture
def soft(demo, encoders, tmp_path):
    @torch.inference_mode()
    def make(kind, **inputs):
        rose, inputs = demo.image("rose_00"), {"vae": demo.rig.vae, "iterations": 0} | inputs
        return {
            "face": lambda: AnchoredIDGuidance.execute(encoders(judging.SFACE.name), demo.image("face_01"), **inputs),
            "subject": lambda: AnchoredIDGuidance.execute(encoders("dino"), rose, **inputs),
            "rigid subject": lambda: AnchoredIDGuidance.execute(encoders("dino"), rose, 1.0, hole(), **inputs),
            "style": lambda: StyleGuidance.execute(encoders("dino"), rose, **inputs),
            "style by CLIP": lambda: StyleGuidance.execute(judging.clip_vision(tmp_path), rose, **inputs),
            "class": lambda: ClassifierGuidance.execute(encoders("classifier"), "daisy", "towards", **inputs),
            "not the class": lambda: ClassifierGuidance.execute(encoders("classifier"), "daisy", "away", **inputs),
            "layout": lambda: SegmentationGuidance.execute(encoders("segmenter"), "sky", **{"mask": hole()} | inputs),
        }[kind]()[0]

    return make


def loss(guidance, image):
    with torch.inference_mode():
        return float(guidance.links[0].goal.loss(Sample(image.movedim(-1, 1))).value)


def colour(demo, channel, **settings):
    """As another pack states a goal."""
    return {"vae": demo.rig.vae, "loss": lambda image: image.mean() - image[..., channel].mean()} | settings


@pytest.mark.parametrize("kind", [*KINDS, pytest.param("face", marks=judging.needs_faces)])
def test_gradients_match_finite_differences(demo, soft, kind, monkeypatch):
    scorer, picture = soft(kind).links[0].goal.loss, demo.image().movedim(-1, 1)
    if kind == "face":  # finding the face is not differentiated
        view = scorer._locate(Sample(picture))
        monkeypatch.setattr(type(scorer), "_locate", lambda *_: view)
    if "subject" in kind:  # nor is matching its parts
        match, first = type(scorer)._wanted_colours, {}
        monkeypatch.setattr(type(scorer), "_wanted_colours", lambda *args: first.setdefault(0, match(*args)))

    def cost(values):
        return scorer(Sample(values, hole()[None], 0, random.Random(0))).value

    with gradients():
        leaf = picture.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(cost(leaf), leaf)
    assert gradient.norm() > 0
    step = 0.02 * gradient / gradient.norm()
    with torch.inference_mode():
        assert float(cost(picture + step) - cost(picture - step)) == pytest.approx(
            0.04 * float(gradient.norm()), rel=0.05
        )


@pytest.mark.parametrize("kind", KINDS)
def test_one_pass_lowers_the_loss_and_strength_0_is_stock(demo, soft, kind):
    guidance, plain = soft(kind, strength=0.3), demo.ksampler(None, empty(8))
    with metered() as cost:
        steered = demo.sample(guidance, empty(8))
    assert cost["calls"] == 4
    assert loss(guidance, demo.decode(steered, guidance)) < loss(guidance, demo.decode(plain)) - 1e-4
    assert torch.equal(demo.sample(soft(kind, strength=0), empty(8))["samples"], plain["samples"])


@pytest.mark.parametrize("kind", ["subject", "style", "class", "layout"])
def test_the_published_algorithms_lower_the_loss(demo, soft, kind):
    guidance = paper(soft(kind, iterations=2), learning_rate=0.3)
    unmoved = demo.sample(paper(soft(kind, iterations=1), learning_rate=0), empty(8))
    assert loss(guidance, demo.decode(demo.sample(guidance, empty(8)))) < loss(guidance, demo.decode(unmoved))


def test_rectifid_follows_its_formula():
    denoise, noise, levels = field(), 0.3 * torch.randn(1, 3, 128, 128) + 0.5, [1, 0.75, 0.5, 0.25, 0]
    function = Function("", lambda image: (image - 0.7).square().mean())
    run = replace(RUN, sigmas=levels, codec=type("Sized", (Pixels,), {"size": (128, 128)}))
    costs = Published(PaperSettings(PRESETS[FLUX]))([Aim(SoftGoal(function), noise)], run).costs

    def path(offsets):
        points = [noise.clone().requires_grad_()]
        for s, offset in zip(levels, offsets, strict=False):
            points.append(points[-1] - 0.25 * (points[-1] - denoise(points[-1], s)) / s + offset)
        return points

    offsets = [0] * 4
    for _ in range(3):
        *starts, end = path(offsets)
        slopes = torch.autograd.grad(100 * (end.clamp(0, 1) - 0.7).square().mean(), starts)
        offsets = [o - 2 * 3**0.5 * g / max(1, g.norm()) for o, g in zip(offsets, slopes, strict=True)]
    flow = type("Flow", (), {"at": staticmethod(lambda s: lambda x: denoise(x, s))})
    torch.testing.assert_close(RectifID(costs, run, 3, 2).evaluate(flow, noise, 1, None).denoised, path(offsets)[-1])


def test_iterations_cost_one_call_each_and_fill_the_progress_bar(demo, soft):
    seen, latent = [], empty(8)["samples"]
    with metered() as cost, torch.inference_mode():
        inputs = 1, comfy.samplers.sampler_object("euler"), torch.tensor([1, 0.8, 0.5, 0]), *demo.prompts(), latent
        model = steer(demo.rig.model, soft("style", iterations=7))
        comfy.sample.sample_custom(model, torch.randn_like(latent), *inputs, callback=lambda *args: seen.append(args))
    assert cost["calls"] == 10
    assert [(step, total) for step, _, _, total in seen[:10]] == [(step, 10) for step in range(10)]
    assert all(estimate.shape == latent.shape for _, estimate, _, _ in seen)


class Redness(Loss):
    name, searches, force = "Redness", True, 0

    def __call__(self, sample):
        return Score(-sample.picture[:, 0].mean())

    describe = None


def test_a_search_picks_a_better_noise_for_each_item_within_its_calls_and_its_mask():
    def sample(iterations, mask=None, noise=None, items=(0, 1)):
        codec = type("Sized", (Pixels,), {"size": (8, 8)})
        own = replace(RUN, codec=codec, noise=noise, items=items)
        own = replace(own, settings=replace(own.settings, search=1))
        method = DefaultMethod([Aim(SoftGoal(Redness(), iterations=iterations, mask=mask), noise)], own)
        model = Field(1, lambda x, s: calls.append(s) or field(shared=0.02)(x, s))
        start = method.evaluate(model, noise, 1, None).x
        return start, run(Trajectory(DefaultMethod([], own), own), field(shared=0.02), start)

    calls, noise = [], torch.randn(2, 3, 8, 8)
    (_, plain), (start, best) = sample(0, noise=noise), sample(80, noise=noise)
    assert 50 < len(calls) <= 82 and (best[:, 0].mean((1, 2)) > plain[:, 0].mean((1, 2)).clamp(min=0.62)).all()
    assert 0.85 < start.std() < 1.15
    assert torch.equal(sample(80, noise=noise[1:], items=[1])[0], start[1:])
    masked = sample(80, F.pad(torch.ones(1, 1, 8, 4), (0, 4)), noise)[0]
    torch.testing.assert_close(masked[..., 4:], noise[..., 4:])
    assert (masked - noise)[..., :4].abs().mean() > 0.3


def test_a_class_spends_its_iterations_and_no_more(demo, soft):
    with metered() as cost:
        demo.sample(soft("class", iterations=20), empty(8))
    assert 22 <= cost["calls"] <= 20 + 4 + 3  # the steps, and their probes


def test_a_masked_goal_decodes_only_its_place_and_gets_the_same_gradient(demo, soft, monkeypatch):
    mask, latent = F.pad(torch.ones(1, 40, 40), (190, 23, 30, 55)), torch.randn(1, 16, 16, 32)
    codec = VaeCodec(demo.rig.vae, demo.rig.model.model.latent_format, torch.Size((125, 253)))
    own, found = replace(RUN, codec=codec, gradients=gradients), []
    goal, latent = soft("style", mask=mask).links[0].goal, latent.to(demo.rig.vae.device)
    demo.encode(demo.image())  # loads the VAE
    for worth in (slopes.WORTH, 0):
        monkeypatch.setattr(slopes, "WORTH", worth)
        with torch.inference_mode():
            found.append(slopes.Slopes(own)(Step(0.5, 0.4, latent, codec), [RunningLoss(goal, own, latent.device)]))
    (step, part), (whole_step, whole) = found
    assert step.decoded is None and whole_step.decoded is not None and not part[..., :16].any()
    assert F.cosine_similarity(part.flatten(), whole.flatten(), 0) > 0.98


@judging.needs_faces
def test_a_face_and_a_subject_from_one_reference_share_a_place(demo, soft, encoders):
    face, twin, rose = (soft(kind).links[0].goal.loss for kind in ("face", "face", "subject"))
    with torch.inference_mode():
        same = AnchoredIDGuidance.execute(encoders("dino"), demo.image("face_01"), vae=demo.rig.vae)[0]
    assert [each.avoids(face) for each in (same.links[0].goal.loss, twin, rose)] == [False, True, True]


def test_a_mask_and_a_window_confine_a_goal(demo):
    def change(**settings):
        return (demo.sample(colour(demo, 2, **settings), empty(), 6)["samples"] - plain).square().mean((0, 1))

    plain, left = demo.ksampler(None, empty(), 6)["samples"], F.pad(torch.ones(1, 8, 3), (0, 5))
    masked = change(mask=left)
    assert masked[:, :6].mean() > 5 * masked[:, 10:].mean()
    assert 0 < change(start_percent=0.5).mean() < change().mean()
    with pytest.raises(ValueError, match="less than end_percent"):
        change(start_percent=0.5, end_percent=0.5)


def test_soft_goals_share_the_step_by_strength_in_any_order(demo):
    def tint(first, second):
        return demo.decode(demo.sample(first | {"guidance": second}, empty(8))).mean((0, 1, 2))

    red, blue = colour(demo, 0, strength=0.2), colour(demo, 2, strength=0.6)
    torch.testing.assert_close(tint(red, blue), tint(blue, red), atol=1e-4, rtol=0)
    redder = tint(red | {"strength": 0.6}, blue | {"strength": 0.2}) - tint(red, blue)
    assert redder[0] > 0.02 and redder[2] < -0.02


def test_hard_goals_stay_exact_under_soft_ones_and_a_step_decodes_once(demo, soft, monkeypatch):
    small, (inpaint, latent) = shrunk(demo.image(), 4), demo.guide(demo.image(), mask=hole())
    guidance = as_guidance(colour(demo, 2, guidance=inpaint))
    result, plain = (demo.decode(demo.sample(each, latent), each) for each in (guidance, inpaint))
    assert torch.equal(result[hole() == 0], demo.image()[hole() == 0])
    assert (result - plain)[hole() == 1][:, 2].mean() > 0.03

    guidance, latent = demo.guide(small, scale=4, guidance=soft("style", guidance=soft("class")))
    decodes, decode = [], VaeCodec.decode
    monkeypatch.setattr(VaeCodec, "decode", lambda *args: decodes.append(1) or decode(*args))
    samples = demo.sample(guidance, latent)
    assert len(decodes) == 4
    assert psnr(shrunk(demo.decode(samples, guidance), 4), small) > 35


def test_the_gradient_in_tiles_is_the_whole_ones(demo):
    latent = demo.guide(demo.image().repeat(1, 2, 2, 1), mask=hole())[1]["samples"]
    codec = VaeCodec(demo.rig.vae, demo.rig.model.model.latent_format, torch.Size((253, 250)))
    gradient = F.pad(torch.randn(1, 3, 150, 170), (80, 0, 20, 83))
    with torch.inference_mode():
        latent = codec.from_samples(latent)
        whole, tiled = linearised(codec.decode, latent)[1](gradient), pull_back_in_tiles(codec, latent, 18, gradient)
    assert F.cosine_similarity(whole.flatten(), tiled.flatten(), 0) > 0.98


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: image.detach().sum(), "has no gradient"),
        (lambda image: (-1 - image).sqrt(), "gradient of .* NaN"),
    ],
)
def test_a_loss_without_a_usable_gradient_is_an_error(demo, function, message):
    with pytest.raises(ValueError, match=message):
        demo.sample({"vae": demo.rig.vae, "loss": function}, empty(8))


def test_the_report_has_a_line_and_a_map_for_each_goal(demo, soft):
    guidance, latent = demo.guide(demo.image(), mask=hole())
    for kind in ("class", "style", "layout", "subject"):
        guidance = soft(kind, guidance=guidance)
    latent["samples"] = latent["samples"].clone()
    latent["samples"][..., :4, :4] = 3
    with torch.inference_mode():
        maps, text = FlowChefReport.execute(latent, demo.rig.vae, guidance).args
    assert [line.partition(":")[0] for line in text.splitlines()] == ["Inpaint", "Class", "Style", "Layout", "Subject"]
    assert maps.shape == (5, 128, 128, 3) and "plain to see" in text
    redness = maps[0, ..., 0] - maps[0, ..., 1]
    assert redness[:32, :32].mean() > 3 * redness[96:, 96:].mean()


@pytest.mark.parametrize(
    "text",
    ["sky: #3366ff\ndaisy: white", "\ufeffsky = #36F ;daisy=#FFFFFF\r\n\r\n", "sky:rgb(51, 102, 255)\n daisy :\tWhite"],
)
def test_legends_as_people_type_them(text):
    assert read_legend(text) == {"sky": [0.2, 0.4, 1], "daisy": [1, 1, 1]}


def test_a_label_map_gives_each_class_its_shape(demo, soft, encoders):
    def layout(text):
        return SegmentationGuidance.execute(encoders("segmenter"), text, painted, vae=demo.rig.vae)[0]

    painted = torch.tensor([0.2, 0.4, 1]).lerp(torch.ones(3), hole()[..., None]) + 0.03 * torch.randn(1, 128, 128, 3)
    scorer = layout("daisy: white\nsky: #3366ff").links[0].goal.loss
    assert scorer.groups == [[2], [4]]
    assert torch.equal(scorer.shapes[0], torch.cat([hole(), 1 - hole()]))
    for text, message in (("sky", "each line of classes is like"), ("sky: red", 'no pixel in the colour of "sky"')):
        with pytest.raises(ValueError, match=message):
            layout(text)
    with pytest.raises(ValueError, match="no layout to follow"):
        soft("layout", mask=torch.zeros(1, 64, 64))

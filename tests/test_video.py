"""Clips, on Wan's classes with random weights, and on a field whose exact answer is known."""

import comfy.sd
import pytest
import torch
import torch.nn.functional as F
from comfy.taesd.taehv import TAEHV

import families
from fields import run
from flowchef.benchmarks.meters import PeakMemory, metered
from flowchef.cost_functions.hold.video import ColourHold
from flowchef.cost_functions.restore.diagnosis import Hints
from flowchef.cost_functions.restore.operators import Operator
from flowchef.cost_functions.restore.undo import undo
from flowchef.cost_functions.restore.video import Video
from flowchef.host import codec as host_codec
from flowchef.host import patch
from flowchef.nodes import FlowChefReport, SourceHoldGuidance
from flowchef.steering.default import DefaultMethod
from flowchef.steering.run import Run
from flowchef.steering.step import Step
from flowchef.steering.timing import Timing
from flowchef.steering.trajectory import Aim, Trajectory
from helpers import hole, paper, psnr, randomised, shrunk

CPU = torch.device("cpu")
SIGMAS = [3 * t / (1 + 2 * t) for t in torch.linspace(1, 0, 51).tolist()]


@pytest.fixture(scope="module", params=["Wan 2.1", "Wan 2.2"])
def wan(request, demo):
    torch.manual_seed(0)
    return families.build(demo, request.param)


def pan(demo, frames, height=30, width=37):
    return torch.cat([demo.image("rose_00")[:, 40 : 40 + height, at : at + width] for at in range(frames)])


class Frames:
    """An exact codec that packs frames as Wan's does: the channels of a latent frame are its four frames."""

    cell = 1

    def __init__(self, timing):
        self.timing, self.segments, self.cells = timing, timing.segments, timing.grouped

    def for_part(self, size):
        return self

    def for_segment(self, segment):
        return Frames(self.timing.of(segment))

    def encode(self, frames):
        return (
            torch.cat([frames[:1].expand(3, -1, -1, -1), self.timing.padded(frames)])
            .unflatten(0, (-1, 4))
            .flatten(1, 2)
        )

    def decode(self, latent):
        return latent.unflatten(1, (4, 3)).flatten(0, 1)[3 : 3 + self.timing.frames]


def still_scene(x, s, variance=0.04):
    """The exact denoiser for clips in which all frames are one picture of independent pixels."""
    frames = x.unflatten(1, (4, 3)).flatten(0, 1)
    gain = (1 - s) * variance / ((1 - s) ** 2 * variance + s**2 / len(frames))
    return (0.5 + gain * (frames.mean(0) - (1 - s) * 0.5)).repeat(4, 1, 1).expand_as(x)


def steer_field(frames, known, operator):
    timing = Timing(len(frames), 4)
    whole, codec = undo(Hints(operator, 0.0), frames, known, CPU, video=True), Frames(timing)
    goal, settings, latent = Video(whole, timing, CPU), Run(codec, SIGMAS), codec.encode(whole.guess)
    trajectory = Trajectory(DefaultMethod([Aim(goal, latent)], settings), settings)
    return goal.finish(codec.decode(run(trajectory, still_scene, torch.randn_like(latent), SIGMAS)))


@pytest.mark.parametrize("frames", range(2, 80, 7))
def test_segments_cover_each_latent_frame_once(frames):
    timing = Timing(frames, 4)
    own = [at for each in timing.segments() for at in range(each.latents.start + each.context, each.latents.stop)]
    assert own == list(range(timing.latents)) and timing.segments()[-1].frames.stop == frames
    assert all(timing.of(each).latents == each.latents.stop - each.latents.start for each in timing.segments())


def test_what_one_frame_hides_comes_from_the_others():
    scene = (0.5 + 0.2 * torch.randn(1, 3, 24, 24)).clamp(0, 1).expand(45, -1, -1, -1)
    moving = torch.cat([1 - hole(24, 24).roll(2 * at, 2)[None] for at in range(45)])
    lead_in = F.pad(torch.ones(29, 1, 24, 24), (0, 0, 0, 0, 0, 0, 0, 16))
    for known in (moving, lead_in):
        hidden = (known == 0).expand_as(scene)
        assert (
            psnr(steer_field(scene * known, known, Operator())[hidden], scene[hidden]) > 38
        )  # pasting latents gives 30


def test_an_upscaled_clip_invents_the_same_detail_in_every_frame():
    small = (0.5 + 0.1 * torch.randn(1, 3, 12, 12)).expand(45, -1, -1, -1)
    result = steer_field(small, torch.ones_like(small[:, :1]), Operator(2))
    assert psnr(F.avg_pool2d(result, 2), small) > 40
    assert result.diff(dim=0).std((1, 2, 3)).max() < 0.02 * (result - F.interpolate(small, 24)).std()


def test_a_creeping_tint_is_undone_and_a_passing_object_is_not(demo):
    true = demo.image("rose_00").movedim(-1, 1).repeat(45, 1, 1, 1)
    source, true[18:24, :, 30:80, 30:80] = true[:1].clone(), torch.tensor([0.1, 0.2, 0.8])[:, None, None]
    creep = torch.linspace(0.3, 1, 45)[:, None, None, None]
    drifted = true + creep * (0.08 * torch.tensor([1, 0, -0.5])[:, None, None] - 0.2 * (true - 0.5))
    goal, codec = ColourHold(source, None, 1, 45), Frames(Timing(45, 4))
    latent = codec.encode(drifted)
    held = codec.decode(latent + goal.start(None, latent).correction(Step(0.3, 0, latent, codec)).delta)
    assert psnr(drifted, true) < 28 and min(psnr(held, true), psnr(goal.finish(drifted), true)) > 40


@torch.inference_mode()
def test_the_codec_agrees_with_the_host_and_tiles_a_clip(demo, wan):
    frames, vae = pan(demo, 7).movedim(-1, 1), wan.rig.vae
    timing = host_codec.timing_of(vae, 7)
    ours = host_codec.VaeCodec(vae, wan.rig.model.model.latent_format, frames.shape[-2:], timing=timing)
    samples = host_codec.encode_video(vae, frames, timing)
    latent, decoded = ours.from_samples(samples), host_codec.decode_frames(vae, samples)[:7, :, :30, :37]
    torch.testing.assert_close(ours.encode(frames), latent, atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.decode(latent).clamp(0, 1), decoded, atol=1e-3, rtol=0)
    ours.tile = 3
    assert ours.encode(frames).shape == latent.shape and ours.decode(latent).shape == frames.shape


@pytest.mark.parametrize("masks", ["one", "per frame", "lead-in"])
def test_known_pixels_are_kept_in_any_number_of_frames(demo, wan, masks):
    clip, box = pan(demo, 35), F.pad(hole(30, 5), (32, 0))
    mask = {
        "one": box,
        "per frame": torch.cat([box.roll(at, 1) for at in range(35)]),
        "lead-in": F.pad(torch.ones(18, 30, 37), (0, 0, 0, 0, 17, 0)),
    }[masks]
    guidance, latent = wan.guide(clip, mask=mask, video=True)
    samples, kept = wan.sample(guidance, latent, 2), mask.expand(35, -1, -1) == 0
    result = wan.decode(samples, guidance)
    assert result.shape == clip.shape and torch.equal(result[kept], clip[kept])
    held, plain = (
        (each["samples"] - latent["samples"])[:, :, :5, :, 0].abs().mean()
        for each in (samples, wan.ksampler(None, latent, 2))
    )
    assert held < 0.1 * plain


@torch.inference_mode()
def test_a_clip_is_continued_upscaled_and_held(demo, wan):
    clip = pan(demo, 5, 15, 16)
    guidance, latent = wan.guide(clip, scale=2, noise=0.0, add_frames=6)
    samples = wan.ksampler(guidance, latent, 2)
    result = wan.decode(samples, guidance)
    assert result.shape == (11, 30, 32, 3) and psnr(shrunk(result[:5], 2), clip) > 20
    assert len(FlowChefReport.execute(samples, wan.rig.vae, guidance)[0]) == 11
    held = SourceHoldGuidance.execute(wan.rig.vae, clip, 1.0)[0]
    result = wan.decode(wan.sample(held, latent, 2), held)
    plain = wan.decode(wan.ksampler(None, latent, 2))
    tint, before = ((each.mean((0, 1, 2)) - clip.mean((0, 1, 2))).norm() for each in (result, plain))
    assert len(result) == 13 and tint < 0.5 * before


def test_the_memory_of_a_step_does_not_grow_with_the_clip(demo):
    def peak(frames):
        guidance, latent = wan.guide(pan(demo, 1, 32, 32).expand(frames, -1, -1, -1), scale=2, noise=0.0, video=True)
        timing, goal = Timing(frames, 4), guidance.links[0].goal
        codec = host_codec.VaeCodec(wan.rig.vae, wan.rig.model.model.latent_format, torch.Size((64, 64)), timing=timing)
        start = codec.from_samples(latent["samples"])
        with torch.no_grad(), PeakMemory() as memory:
            goal.start(Run(codec, SIGMAS), start).correction(Step(0.5, 0.3, start, codec))
        return memory.peak

    wan = families.build(demo, "Wan 2.1")
    assert peak(77) < 1.15 * peak(29)


def test_what_cannot_be_done_to_a_clip_is_named(demo, wan):
    clip = pan(demo, 5, 16, 16)
    guidance, latent = wan.guide(clip, blur_sigma=1.0, video=True)
    stills = wan.guide(clip, blur_sigma=1.0)[0]
    for message, attempt in {
        "VAE is for still pictures": lambda: demo.guide(clip, scale=2, video=True),
        "switch on its video": lambda: wan.sample(stills, latent),
        "batch of 2 videos": lambda: wan.sample(guidance, {"samples": latent["samples"].repeat(2, 1, 1, 1, 1)}),
        "Only Restore and Hold": lambda: wan.sample({"vae": wan.rig.vae, "loss": torch.sum}, latent),
        "algorithms are for still pictures": lambda: wan.sample(paper(guidance), latent),
        "16 x 16 and 16 x 16 with 5 frames": lambda: wan.guide(clip, blur_sigma=1.0, video=True, guidance=stills),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()


@torch.inference_mode()
def test_a_tiny_vae_stands_in_on_a_clip(demo, monkeypatch):
    wan, tiny = families.build(demo, "Wan 2.1"), comfy.sd.VAE(sd=randomised(TAEHV(16)), dtype=torch.float32)
    monkeypatch.setattr(patch, "find_tiny_vae", lambda *_: tiny)
    clip = pan(demo, 35, 9, 11)
    with metered() as cost:
        result = wan.restore(clip, 2, scale=2, noise=0.0, video=True)
    assert result.shape == (35, 18, 22, 3) and psnr(shrunk(result, 2), clip) > 20 and cost["calls"] == 2

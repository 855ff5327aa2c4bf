"""No tensor on the CPU meets one on the device. CI has no GPU, so tests/second_device.py stands in for one."""

import comfy.model_management
import pytest
import torch

import families
import judging
from flowchef import nodes
from flowchef.host.chain import both
from helpers import Studio, hole, paper
from second_device import DEVICE, SecondDevice


@pytest.fixture
def faults(monkeypatch):
    for name in ("get_torch_device", "vae_device", "text_encoder_device"):
        monkeypatch.setattr(comfy.model_management, name, lambda: DEVICE)
    with torch.inference_mode(), SecondDevice() as mode:
        yield mode.faults
    comfy.model_management.unload_all_models()


def finish(studio, guidance, latent):
    assert studio.rig.model.load_device == studio.rig.vae.device == DEVICE
    samples = studio.sample(guidance, latent, 2)
    outputs = [*nodes.FlowChefDecode.execute(samples, studio.rig.vae, guidance).args]
    outputs += [nodes.FlowChefReport.execute(samples, studio.rig.vae, guidance)[0], samples["samples"]]
    assert DEVICE not in [each.device for each in outputs]


def test_the_stand_in_notes_what_cuda_would_refuse(faults):
    there = torch.ones(2).to(DEVICE)
    assert (there * torch.tensor(2.0))[torch.tensor([0])].device == DEVICE and not faults
    assert (there.cpu() + torch.ones(2)).device != DEVICE and not faults
    assert (there + torch.ones(2)).device == DEVICE and len(faults) == 1


def test_hard_goals(faults):
    studio = Studio.load()
    image, mask, vae = studio.image()[:, ::3, ::3], hole(43, 43), studio.rig.vae
    everything = {"scale": 2, "blur_sigma": 1.0, "greyscale": True, "mask": mask}
    for guidance, latent in (
        studio.guide(image, mask=mask),
        studio.guide(image, **everything),
        studio.edit(image, "rose", mask=mask),
        studio.edit(image, "rose"),
    ):
        for each in (guidance, paper(guidance, cost_space="through the decoder"), paper(guidance, backpropagate=True)):
            finish(studio, each, latent)
    for inputs in ({}, {"mask": mask}, {"colour": 0.5, "geometry": 0.5}):
        finish(studio, nodes.SourceHoldGuidance.execute(vae, image, 1.0, **inputs)[0], studio.encode(image))
    assert faults == set()


def test_soft_goals(encoders, faults, tmp_path):
    studio = Studio.load()
    image, dino = studio.image(), judging.load("dino")
    for mask in (None, hole()):
        common = {"vae": studio.rig.vae, "iterations": 2, "mask": mask}
        goals = [
            nodes.AnchoredIDGuidance.execute(dino, image, 0.5, mask, **common),
            nodes.StyleGuidance.execute(dino, image, **common),
            nodes.StyleGuidance.execute(judging.clip_vision(tmp_path), image, **common),
            nodes.ClassifierGuidance.execute(judging.load("classifier"), "sky", "away", **common),
            nodes.SegmentationGuidance.execute(
                judging.load("segmenter"), "sky: red", hole()[..., None] * torch.eye(3)[0], **common
            ),
        ]
        if judging.SFACE.exists():
            goals.append(nodes.AnchoredIDGuidance.execute(judging.load(judging.SFACE.name), image, 0, mask, **common))
        guidance, latent = studio.guide(image, mask=hole())
        for goal in goals:
            guidance = both(guidance, goal[0])
        finish(studio, guidance, latent)
    finish(studio, paper(guidance), latent)
    assert faults == set()


def test_video(faults):
    wan = families.build(Studio.load(), "Wan 2.1")
    clip = wan.image()[:, :16, :16].expand(3, -1, -1, -1)
    guidance, latent = wan.guide(clip, add_frames=3)
    finish(wan, nodes.SourceHoldGuidance.execute(wan.rig.vae, clip, 1.0, guidance=guidance)[0], latent)
    finish(wan, *wan.guide(clip, scale=2, mask=hole(16, 16), video=True))
    assert faults == set()

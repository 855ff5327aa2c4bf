"""Nothing is done that a GPU would refuse. CI has none, so tests/second_device.py stands in for one."""

import comfy.model_management
import pytest
import torch
import torch.nn.functional as F

import families
import judging
from flowchef import nodes
from flowchef.cost_functions.resample import resize
from flowchef.host.chain import both
from flowchef.host.gradients import gradients
from helpers import Studio, hole, paper
from second_device import DEVICE, SecondDevice

PLACES = {  # what the host puts on the device
    "usual": "get_torch_device vae_device text_encoder_device",
    "--cpu-vae": "get_torch_device text_encoder_device",
    "--gpu-only": "get_torch_device vae_device text_encoder_device intermediate_device",
}


@pytest.fixture
def faults(request, monkeypatch):
    for name in PLACES["--gpu-only"].split():
        device = DEVICE if name in PLACES[getattr(request, "param", "usual")] else torch.device("cpu")
        monkeypatch.setattr(comfy.model_management, name, lambda device=device: device)
    with torch.inference_mode(), SecondDevice() as mode:
        yield mode.faults
    comfy.model_management.unload_all_models()


def finish(studio, guidance, latent):
    assert studio.rig.model.load_device == DEVICE
    samples = studio.sample(guidance, latent, 2)
    outputs = [*nodes.FlowChefDecode.execute(samples, studio.rig.vae, guidance).args]
    outputs += [nodes.FlowChefReport.execute(samples, studio.rig.vae, guidance)[0], samples["samples"]]
    assert DEVICE not in [each.device for each in outputs] or studio.rig.vae.output_device == DEVICE


def test_the_stand_in_notes_what_a_gpu_would_refuse(faults):
    there = torch.ones(2).to(DEVICE)
    assert (there * torch.tensor(2.0))[torch.tensor([0])].device == DEVICE and not faults
    assert (there.cpu() + torch.ones(2)).device != DEVICE and not faults
    assert (there + torch.ones(2)).device == DEVICE and len(faults) == 1
    plane, grid = torch.ones(1, 1, 200, 200, device=DEVICE), torch.zeros(1, 1, 1, 2, device=DEVICE)
    with gradients():
        F.grid_sample(plane.clone().requires_grad_(), grid, align_corners=False)
    F.grid_sample(plane, grid, "bicubic", align_corners=False)
    F.interpolate(plane, 2, mode="bilinear", antialias=True)
    F.adaptive_avg_pool2d(plane, 3)
    plane.double()
    assert len(faults) == 6
    assert resize(plane, (1, 2)).device == DEVICE and len(faults) == 6


@pytest.mark.parametrize("faults", ["--cpu-vae", "--gpu-only"], indirect=True)
def test_the_hosts_other_placements(encoders, faults):
    studio = Studio.load()
    place, vae = comfy.model_management.intermediate_device(), studio.rig.vae
    image, mask = studio.image()[:, ::3, ::3].to(place), hole(43, 43).to(place)
    guidance, latent = studio.guide(image, scale=2, mask=mask)
    style = nodes.StyleGuidance.execute(judging.load("dino"), image, 1, vae=vae, mask=mask, guidance=guidance)[0]
    finish(studio, style, latent)
    finish(studio, *studio.edit(image, "rose"))
    finish(studio, nodes.SourceHoldGuidance.execute(vae, image, 1.0)[0], studio.encode(image))
    assert faults == set()


def test_a_turntable(faults):
    studio = Studio.load()
    views = nodes.MultiviewGuidance.execute(studio.rig.vae, 1.0, prompts=studio.rig.encode("rose"))[0]
    guidance, latent = studio.guide(studio.image()[:, :16, :16], guidance=views)
    samples = studio.sample(guidance, {"samples": torch.cat([latent["samples"]] * 2)}, 2)
    assert nodes.FlowChefDecode.execute(samples, studio.rig.vae, guidance)[0].device != DEVICE and faults == set()


def test_crops_tiles_and_chains(faults):
    studio = Studio.load()
    image, speck = studio.image(), F.pad(hole(40, 40), (0, 88, 88, 0))
    finish(studio, *studio.guide(image, mask=speck, megapixels=0.005))
    finish(studio, *studio.edit(image, "rose", mask=speck, megapixels=0.005))
    finish(studio, *studio.guide(image[:, :40, :70], scale=2, megapixels=0.004))
    small = image[:, ::3, ::3]
    finish(studio, *studio.edit(small, "rose", mask=hole(43, 43), guidance=studio.guide(small, blur_sigma=1.0)[0]))
    assert faults == set()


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
    image, dino, box = studio.image()[:, ::2, ::2], judging.load("dino"), hole(64, 64)
    for mask in (None, box):
        common = {"vae": studio.rig.vae, "iterations": 1, "mask": mask}
        goals = [
            nodes.AnchoredIDGuidance.execute(dino, image, 0.5, mask, **common),
            nodes.StyleGuidance.execute(dino, image, **common),
            nodes.StyleGuidance.execute(judging.clip_vision(tmp_path), image, **common),
            nodes.ClassifierGuidance.execute(judging.load("classifier"), "sky", "away", **common),
            nodes.SegmentationGuidance.execute(
                judging.load("segmenter"), "sky: red", box[..., None] * torch.eye(3)[0], **common
            ),
        ]
        if judging.SFACE.exists():
            goals.append(nodes.AnchoredIDGuidance.execute(judging.load(judging.SFACE.name), image, 0, mask, **common))
        guidance, latent = studio.guide(image, mask=box)
        for goal in goals:
            guidance = both(guidance, goal[0])
        finish(studio, guidance, latent)
    finish(studio, paper(guidance), latent)
    searching = nodes.ClassifierGuidance.execute(
        judging.load("classifier"), "sky", "away", **common | {"iterations": 8}
    )
    finish(studio, searching[0], latent)
    assert faults == set()


def test_video(faults):
    wan = families.build(Studio.load(), "Wan 2.1")
    clip = wan.image()[:, :16, :16].expand(3, -1, -1, -1)
    guidance, latent = wan.guide(clip, add_frames=3)
    finish(wan, nodes.SourceHoldGuidance.execute(wan.rig.vae, clip, 1.0, guidance=guidance)[0], latent)
    finish(wan, *wan.guide(clip, scale=2, mask=hole(16, 16), video=True))
    assert faults == set()

"""Crops, tiles and fractional scales, through the real executor."""

import random
from itertools import pairwise

import pytest
import torch

from flowchef.benchmarks.meters import PeakMemory
from flowchef.cost_functions.colour import chroma, luma
from flowchef.cost_functions.masks import grow
from flowchef.cost_functions.resample import blur, resize
from flowchef.host.codec import VaeCodec
from flowchef.steering.run import Run
from flowchef.steering.step import Step
from flowchef.steering.tiles import Tiles
from helpers import psnr, shrunk
from judging import SFACE, needs_faces
from remote import N

MODEL = {"megapixels": 112**2 / 1024**2}
BOX = slice(None), slice(101, 213), slice(203, 315)


@pytest.fixture(scope="module")
def scene(demo):
    return torch.cat([demo.image(name) for name in ("rose_00", "daisy_01", "tulip_01")], 2).repeat(1, 3, 1, 1)[
        :, :301, :379
    ]


def masked(*boxes, size=(301, 379)):
    mask = torch.zeros(1, *size)
    for top, left, side in boxes:
        mask[:, top : top + side, left : left + side] = 1
    return mask


MIDDLE = masked((137, 239, 40))


def resized(image, *size):
    return resize(image.movedim(-1, 1), size, "bicubic").clamp(0, 1).movedim(1, -1)


def controlled(host, hint):
    prompts = {"positive": host.encode("face"), "negative": host.encode("")}
    settings = {"image": hint, "vae": host.vae, "strength": 0.3, "start_percent": 0, "end_percent": 1}
    both = N.ControlNetApplyAdvanced(control_net=N.RandomControlNet(model=host.model), **prompts, **settings)
    return {"positive": both[0], "negative": both[1]}


@pytest.mark.parametrize("kind", ["restore", "edit", "control", "soft goal", "regional prompt"])
def test_a_large_picture_gives_what_a_crop_by_hand_would(host, scene, kind):
    def run(image, mask):
        guidance, latent = (
            host.edit(image, "rose", mask=mask, **MODEL) if kind == "edit" else host.guide(image, mask=mask, **MODEL)
        )
        changes = controlled(host, 1 - image) if kind == "control" else {}
        if kind == "soft goal":
            guidance = host.soft("StyleGuidance", "dino", reference=scene[:, :64, :64], mask=mask, guidance=guidance)
        if kind == "regional prompt":
            own = N.ConditioningSetMask(
                conditioning=host.encode("sunflower"), mask=grow(mask, 30), strength=1.0, set_cond_area="default"
            )
            changes = {"positive": N.ConditioningCombine(conditioning_1=own, conditioning_2=host.encode("rose"))}
        return host.decode(host.ksampler(guidance, latent, 3, **changes), guidance)

    result = run(scene, MIDDLE)
    assert torch.equal(result[MIDDLE == 0], scene[MIDDLE == 0])
    assert psnr(result[BOX], run(scene[BOX].contiguous(), MIDDLE[BOX].contiguous())) > (35 if "prompt" in kind else 60)


@pytest.mark.parametrize(("boxes", "crops"), [([(20, 20, 20), (250, 330, 30)], 2), ([(20, 20, 20), (50, 60, 10)], 1)])
@pytest.mark.parametrize("pictures", [1, 2])
def test_places_far_apart_get_a_crop_each(host, scene, boxes, crops, pictures):
    image, mask = torch.cat([scene, 1 - scene])[:pictures], masked(*boxes)
    guidance, latent = host.guide(image, mask=mask, **MODEL)
    assert host.fetch(latent=latent)["samples"].shape == (pictures * crops, 16, 14, 14)
    result = host.run(guidance, latent, 2)
    assert torch.equal((result != image).any(-1), mask.expand(pictures, -1, -1) > 0)


def test_one_crop_may_be_drawn_many_times_and_picked(host, scene):
    guidance, latent = host.guide(scene, mask=MIDDLE, **MODEL)
    samples = host.sample(guidance, N.RepeatLatentBatch(samples=latent, amount=3), 2)
    results = host.decode(samples, guidance)
    assert results.shape == (3, 301, 379, 3) and not torch.equal(results[0], results[2])
    picked = host.decode(N.LatentFromBatch(samples=samples, batch_index=2, length=1), guidance)
    torch.testing.assert_close(picked, results[2:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(16))
def test_any_mask_and_setting_gives_all_of_the_picture_back(host, scene, seed):
    dice = random.Random(seed)
    size = dice.choice([(301, 379), (40, 379), (301, 90)])
    image = scene[:, : size[0], : size[1]]
    boxes = [
        (*(dice.randrange(side - 2) for side in size), dice.choice([1, 9, 40, 200])) for _ in range(dice.randint(1, 3))
    ]
    mask, inputs = masked(*boxes, size=size), MODEL | {"focus": dice.choice(["auto", "mask"])}
    jobs = [
        host.guide(image, mask=mask, **inputs),
        host.edit(image, "rose", mask=mask, **inputs),
        host.guide(image, where=mask, greyscale=True, **inputs),
        host.guide(image, where=mask, blur_sigma=-1.0, **inputs),
    ]
    result = host.run(*jobs[seed % 4], 1)
    assert torch.equal(result[mask == 0], image[mask == 0]) and 0 <= result.min() <= result.max() <= 1


def test_a_hole_that_was_drawn_small_gets_the_grain_of_its_surroundings(host, scene):
    image, mask = (
        (blur(scene.movedim(-1, 1), 4).movedim(1, -1) + 0.03 * torch.randn(scene.shape)).clamp(0, 1),
        masked((60, 90, 170)),
    )
    finest = host.restore(image, mask=mask, **MODEL).diff(dim=1).diff(dim=2)
    inside = mask[:, 1:, 1:] > 0
    assert 0.8 < finest[inside].std() / finest[~inside].std() < 1.2


def test_outpainting_a_large_picture(host, scene):
    padded = N.ImagePadForOutpaint(image=scene, left=0, top=0, right=48, bottom=0, feathering=0)
    result = host.restore(padded, mask=padded[1], **MODEL)
    assert torch.equal(result[:, :, :379], scene) and psnr(result[:, :, 379:383], scene[:, :, -4:]) > 14


def test_a_clip_gets_one_crop_for_all_its_frames(host, scene):
    wan, clip = host.family("Wan 2.1"), torch.cat([scene.roll(at, 2)[:, :160, :200] for at in range(5)])
    mask = torch.cat([masked((70, 80 + at, 12), size=(160, 200)) for at in range(5)])
    guidance, latent = wan.guide(clip, mask=mask, video=True, megapixels=0.01)
    assert host.fetch(latent=latent)["samples"].shape[2:] == (2, 12, 12)
    assert torch.equal((wan.run(guidance, latent, 1) != clip).any(-1), mask > 0)


def test_a_large_picture_is_coloured_as_a_whole_and_keeps_its_detail(host, scene):
    grey = luma(scene.movedim(-1, 1)).repeat(1, 3, 1, 1)
    result = host.restore(grey.movedim(1, -1), subject="rose", greyscale=True, noise=0.0, **MODEL).movedim(-1, 1)
    assert psnr(luma(result), grey) > 38 and chroma(result).abs().mean() > 0.01


@pytest.mark.parametrize("sampler", ["euler", "heun", "euler_cfg_pp", "control"])
def test_tiles_share_one_constraint_and_leave_no_seam(host, scene, sampler):
    truth = scene[:, :184, :200]
    small, changes = shrunk(truth, 4), controlled(host, truth) if sampler == "control" else {"sampler_name": sampler}
    results = []
    for focus in ("auto", "whole"):
        guidance, latent = host.guide(small, scale=4, noise=0.0, focus=focus, **MODEL)
        results.append(host.decode(host.ksampler(guidance, latent, subject="rose", **changes), guidance))
    tiled, whole = (each.diff(dim=2).abs().mean((0, 1, 3)) for each in results)
    assert psnr(shrunk(results[0], 4), small) > 35 and psnr(results[0], truth) > psnr(results[1], truth) - 1
    spans = Tiles.of((184, 200), 112**2, 16).columns
    joins = [line - 1 for a, b in pairwise(spans) for line in (a.stop, b.start, (a.stop + b.start) // 2)]
    assert (tiled / whole)[joins].max() < 1.3 and tiled.mean() > 0.9 * whole.mean()


def test_the_memory_of_a_step_is_that_of_one_tile(demo, scene):
    def peak(height, width):
        guidance, latent = demo.guide(scene[:, :height, :width], scale=4, noise=0.0, **MODEL)
        codec = VaeCodec(demo.rig.vae, demo.rig.model.model.latent_format, torch.Size((4 * height, 4 * width)))
        start = codec.from_samples(latent["samples"])
        with torch.no_grad(), PeakMemory() as memory:
            guidance.links[0].goal.start(Run(codec, [0.5, 0.3, 0]), start).correction(Step(0.5, 0.3, start, codec))
        return memory.peak

    assert peak(68, 88) < 1.15 * peak(48, 48)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_a_picture_and_their_weights_add_up(seed):
    dice = random.Random(seed)
    picture = torch.rand(1, dice.randint(1, 500), dice.randint(1, 500))
    tiles = Tiles.of(picture.shape[1:], dice.uniform(50, 200) ** 2, dice.choice([16, 48]))
    torch.testing.assert_close(tiles.blended(picture[(..., *box)] for box in tiles.boxes()), picture)


@pytest.mark.parametrize(("scale", "size"), [(1.5, (60, 75)), (2.37, (95, 118)), ("a link", (80, 100))])
def test_any_factor(host, demo, scale, size):
    truth = demo.image()[:, : size[0], : size[1]]
    result = host.restore(resized(truth, 40, 50), scale=N.PrimitiveInt(value=2) if scale == "a link" else scale)
    assert (
        result.shape == truth.shape and psnr(result, truth) > psnr(resized(resized(truth, 40, 50), *size), truth) - 1.5
    )


@needs_faces
def test_every_face_of_a_group_is_found_and_restored_and_no_other_is_drawn(host, testbed, scene):
    group = resized(scene, 150, 190).repeat(1, 2, 3, 1)
    for name, top, left in (("face_00", 30, 40), ("face_03", 200, 260), ("face_05", 90, 480)):
        group[:, top : top + 36, left : left + 36] = resized(testbed.image(name), 36, 36)
    found = N.FlowChefFindFaces(encoder=N.FlowChefEncoderLoader(name=SFACE.name), image=group)
    guidance, latent = host.guide(group, where=found, blur_sigma=-1.0, focus="mask", **MODEL)
    assert len(host.fetch(latent=latent)["samples"]) == 3
    result, mask = host.run(guidance, latent), host.fetch(image=N.MaskToImage(mask=found))[..., 0]
    assert torch.equal(result[mask == 0], group[mask == 0]) and 24 < psnr(result[mask > 0], group[mask > 0]) < 60
    tiled = host.restore(resized(scene, 50, 60), scale=4, subject="face", **MODEL)
    with pytest.raises(RuntimeError, match="No face was found"):
        host.fetch(
            image=N.MaskToImage(mask=N.FlowChefFindFaces(encoder=N.FlowChefEncoderLoader(name=SFACE.name), image=tiled))
        )

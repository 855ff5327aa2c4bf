"""Seeded mixes of sizes, ranks, batches, masks and widget extremes; and the limits, under a cap on memory."""

import random
import re
import sys
from contextlib import contextmanager

import psutil
import pytest
import torch

import families
from flowchef import nodes

INPUTS = r"image|mask|kernel|latent|guidance|reference|video|_percent|source|Paper settings"
GOALS = {
    nodes.DegradationLoss: None,
    nodes.MaskedEditGuidance: None,
    nodes.SourceHoldGuidance: None,
    nodes.AnchoredIDGuidance: "dino",
    nodes.StyleGuidance: "dino",
    nodes.ClassifierGuidance: "classifier",
    nodes.SegmentationGuidance: "segmenter",
}
AFFORDABLE = {"scale": 3, "iterations": 3, "add_frames": 6}


@pytest.fixture(scope="module")
def studios(demo):
    torch.manual_seed(0)
    return [demo, *(families.build(demo, name) for name in ("Wan 2.1", "FLUX.2", "Radiance"))]


def draw(dice, node, studio, encoder, size):
    """A value for each input of the node's schema."""

    def planes(channels):
        shape = dice.choice([1, 1, 1, 2, 3]), *dice.choice([size, size, size, (9, 31)]), channels
        kind = dice.choice([torch.rand, torch.rand, torch.zeros, torch.ones, lambda shape: torch.rand(shape).round()])
        return kind(shape).to(dice.choice([torch.float32, torch.float16]))

    inputs = {}
    for each in node.define_schema().inputs:
        each = getattr(each, "input_override", None) or each
        if each.id in ("guidance", "label_map") or (each.optional and each.id != "iterations" and dice.random() < 0.5):
            continue
        inputs[each.id] = {
            "VAE": lambda: studio.rig.vae,
            "IMAGE": lambda: planes(dice.choice([1, 3, 3, 4])),
            "MASK": lambda: planes(1)[..., 0].squeeze(0 if dice.random() < 0.3 else ()),
            "CONDITIONING": lambda: studio.rig.encode("rose"),
            "STRING": lambda: "sky",
            "BOOLEAN": lambda: dice.random() < 0.3,
            "COMBO": lambda each=each: dice.choice(each.options),
        }.get(
            "number" if each.io_type in ("INT", "FLOAT") else each.get_io_type(),
            lambda each=each: (
                encoder
                if each.id == "encoder"
                else dice.choice([each.default, each.default, each.min, AFFORDABLE.get(each.id, each.max)])
            ),
        )()
    return inputs | {"megapixels": 0.02} if inputs.get("focus") == "mask" else inputs  # which enlarges to that size


@pytest.mark.parametrize("seed", range(120))
@torch.inference_mode()
def test_a_run_ends_in_a_finite_picture_of_the_right_size_or_names_an_input(studios, encoders, seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    studio = dice.choice(studios)
    least = 8 if studio is studios[-1] else 1  # the host's pixel model cannot pad less than half a patch
    size = tuple(max(least, dice.choice([1, 2, 7, 16, 17, 33])) for _ in range(2))
    guidance, latent, expected = None, studio.encode(torch.rand(1, 32, 32, 3)), None
    asked = []
    try:
        for node in dice.choices(list(GOALS), [4, 2, 2, 1, 1, 1, 1], k=dice.choice([1, 1, 2])):
            inputs = draw(dice, node, studio, GOALS[node] and encoders(GOALS[node]), size)
            guidance, *rest = node.execute(**inputs, guidance=guidance).args
            if rest:  # the size is that of a goal that acts, and joined ones have the larger scale
                latent, own = rest[0], tuple(inputs.get("scale", 1) * side for side in inputs["image"].shape[1:3])
                asked.append((inputs["strength"] > 0, own))
                expected = max(asked)[1]
        samples = studio.sample(guidance, latent, dice.choice([1, 2, 3]), denoise=dice.choice([1, 1, 0.4, 0]))
        picture = studio.decode(samples, guidance)
        maps, text = nodes.FlowChefReport.execute(samples, studio.rig.vae, guidance).args
    except ValueError as error:
        assert re.search(INPUTS, str(error)) and str(error).endswith(".") and "ended in NaN" not in str(error)
    else:
        assert picture.shape[1:] == (*expected, 3) if expected else all(32 <= side <= 33 for side in picture.shape[1:3])
        assert picture.min() >= 0 and picture.max() <= 1 and maps.isfinite().all() and "nan" not in text


@contextmanager
def capped(spare):
    import resource  # Windows has none

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_what_is_past_a_limit_is_refused_before_any_memory_is_taken(demo):
    def vast(*shape):
        return torch.ones(()).expand(shape)

    attempts = [
        lambda: demo.guide(vast(1, 3000, 4000, 3), scale=16),
        lambda: demo.guide(vast(90000, 1080, 1920, 3), scale=2, video=True),
        lambda: demo.guide(vast(1, 2000, 2000, 3), mask=vast(400000, 8, 8)),
        lambda: demo.guide(vast(1, 12000, 12000, 3), add_frames=4096),
        lambda: demo.guide(vast(1, 4000, 8000, 3), kernel=vast(1, 9000, 9000, 3)),
        lambda: demo.edit(vast(1, 20000, 20000, 3), "rose"),
        lambda: nodes.SourceHoldGuidance.execute(demo.rig.vae, vast(1, 20000, 20000, 3), 1.0),
    ]
    for attempt in attempts:
        with capped(50 * 10**6), pytest.raises(ValueError, match=r"over the limit|at most 512"):
            attempt()

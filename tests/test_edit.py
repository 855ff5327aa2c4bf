"""MaskedEditGuidance: on fields whose answer is known, and on the demo model through the host."""

from itertools import pairwise

import pytest
import torch

from fields import RUN, Pixels, Prompted, field
from flowchef.benchmarks.meters import metered
from flowchef.cost_functions.edit.goal import Edit
from flowchef.cost_functions.edit.kinds import KINDS
from flowchef.cost_functions.edit.regions import Region
from flowchef.cost_functions.published import Published
from flowchef.host.denoiser import HostDenoiser
from flowchef.nodes import FlowChefDecode
from flowchef.steering.default import DefaultMethod
from flowchef.steering.published.flowchef import PaperSettings
from flowchef.steering.published.presets import FLUX, INSTAFLOW, PRESETS
from flowchef.steering.run import Run
from flowchef.steering.trajectory import Aim, Trajectory
from helpers import hole, paper, psnr

SHAPE = (1, 3, 16, 16)
MIDDLE = torch.nn.functional.pad(torch.ones(1, 1, 8, 8), (4, 4, 4, 4))


def steered(method, x, sigmas):
    trajectory, states = Trajectory(method, RUN), []
    for s, t in pairwise(sigmas):
        estimate = trajectory.denoise(Prompted(s, 0.8), x, s)
        states.append(x + s * trajectory.offset)
        x = estimate + (x - estimate) * t / s
    return [*states, trajectory.arrive(x, 0)[0]]


@pytest.mark.parametrize("steps", [4, 50])
def test_a_full_hold_moves_the_mean_and_keeps_every_detail(steps):
    y, noise, sigmas = 0.3 + 0.1 * torch.randn(SHAPE), torch.randn(SHAPE), torch.linspace(1, 0, steps + 1).tolist()
    start = Run(Pixels, sigmas, noise=noise)
    goal = Edit(y, (Region(MIDDLE, 0.3, None, KINDS["change object"], structure=1),))
    change = steered(DefaultMethod([Aim(goal, y)], start), noise, sigmas)[-1] - y
    torch.testing.assert_close(change[..., 6:10, 6:10], torch.full((1, 3, 4, 4), 0.5), atol=0.01, rtol=0)
    assert (change * (1 - MIDDLE)).abs().max() < 1e-6


@pytest.mark.parametrize(("preset", "elements", "steps"), [(FLUX, 262144, 30), (INSTAFLOW, 16384, 50)])
def test_algorithm_3_step_by_step_with_table_8_at_any_size(preset, elements, steps):
    y, x, sigmas = torch.rand(SHAPE), torch.randn(SHAPE), torch.linspace(1, 0, steps + 1).tolist()
    start = Run(Pixels, sigmas)
    goal = Edit(y, (Region(MIDDLE, 0.3, None, KINDS["change style"]),))
    states = steered(Published(PaperSettings(PRESETS[preset], preset=preset))([Aim(goal, y)], start), x, sigmas)
    until, full, gain = (30, 5, 10) if preset == FLUX else (30, 30, 6)
    for index, (s, t) in enumerate(pairwise(sigmas)):
        wanted, present = field(0.8)(x, s), field(0.3)(x, s)
        estimate = wanted + (index < until) * gain * MIDDLE * (wanted - present)
        slope = (index < until) * 2 * (1 - (index >= full) * MIDDLE) * (estimate - y) / elements
        shift = 0.4 * 1000 * slope if preset == FLUX else 0.5 * 1e-5 * slope / ((1e-5 * slope).abs() + 1e-8)
        x = estimate + (x - estimate) * t / s - shift
        torch.testing.assert_close(states[index + 1], x, atol=1e-4, rtol=1e-4)


def edited(demo, job, subject="sunflower", **options):
    with torch.inference_mode():
        samples = demo.ksampler(*job, subject=subject, **{"steps": 6} | options)
        return FlowChefDecode.execute(samples, demo.rig.vae, job[0]).args[:2]


def yellow(image, mask):
    return float((image[..., 0] - image[..., 2])[mask > 0].mean())


@pytest.mark.parametrize("sampler", ["euler", "heun", "dpmpp_2m_sde", "lcm"])
def test_a_daisy_turns_yellow_and_the_rest_is_bit_identical(demo, sampler):
    source, mask = demo.image("daisy_01")[:, :125, :99], torch.zeros(1, 125, 99)
    mask[:, 13:110, 11:90] = 1
    image, free = edited(demo.with_cfg(3.0), demo.edit(source, "daisy", mask=mask), sampler=sampler)
    assert torch.equal(image[mask == 0], source[mask == 0]) and torch.equal(free, mask)
    assert yellow(image, mask) > yellow(source, mask) + 0.03


def test_equal_prompts_change_nothing(demo):
    source = demo.image("daisy_01")
    image, free = edited(demo, demo.edit(source, "daisy"), "daisy")
    assert torch.equal(image, source) and not free.any()
    job = demo.edit(source, "daisy", mask=hole(), structure=1)
    torch.testing.assert_close(demo.sample(*job, subject="daisy")["samples"], job[1]["samples"], atol=1e-4, rtol=0)


def test_more_structure_keeps_more_of_the_source(demo):
    source = demo.image("daisy_01")
    jobs = (demo.edit(source, "daisy", mask=hole(), structure=structure) for structure in (0, 0.3, 1))
    loose, middle, tight = (psnr(edited(demo, job)[0], source) for job in jobs)
    assert loose < middle < tight


def test_a_connected_mask_with_nothing_painted_is_named(demo):
    image, unpainted = demo.image()[:, :32, :32], {"mask": torch.zeros(1, 64, 64), "find_if_empty": False}
    with pytest.raises(ValueError, match=r"The mask is empty: .* paint and save.* find_if_empty"):
        demo.edit(image, "rose", **unpainted)
    assert demo.edit(image, "rose", **unpainted, preset="change style")[0].active
    assert not demo.edit(image, "rose", **unpainted, strength=0.0)[0].active


def test_the_found_mask_costs_8_calls_is_shown_and_holds_the_rest(demo):
    source = torch.tensor([0.2, 0.3, 0.15]).repeat(1, 128, 128, 1)
    source[:, 64:, :64] = demo.image("daisy_01")[:, ::2, ::2]
    with metered() as cost:
        image, free = edited(demo, demo.edit(source, "daisy", mask=torch.zeros(64, 64)))
    assert cost["calls"] == 2 * 6 + 8
    assert free[:, 64:, :64].mean() > 2 * free[:, :64].mean() and 0.1 < free.mean() < 0.6
    assert torch.equal(image[free == 0], source[free == 0])


def test_chained_regions_each_follow_their_own_target(demo):
    source, left = demo.image("daisy_01"), torch.zeros(1, 128, 128)
    left[:, 16:112, :56] = 1
    first = demo.edit(source, "daisy", mask=left, target=demo.rig.encode("sunflower"))[0]
    with metered() as cost:
        image, _ = edited(demo, demo.edit(source, "daisy", mask=left.flip(2), structure=1, guidance=first), "daisy")
    assert cost["calls"] == 3 * 6
    assert yellow(image - source, left) > 0.03 + 3 * abs(yellow(image - source, left.flip(2)))
    assert torch.equal(image[left + left.flip(2) == 0], source[left + left.flip(2) == 0])
    with pytest.raises(ValueError, match="same image"):
        demo.sample(*demo.edit(1 - source, "daisy", mask=left, guidance=first))


@pytest.mark.parametrize("cfg", [1.0, 2.0])
def test_source_and_target_share_a_batch_with_the_same_result(demo, cfg, monkeypatch):
    studio, passes = demo.with_cfg(cfg), []
    job = studio.edit(torch.cat([demo.image("daisy_01"), demo.image("daisy_00")]), "daisy", mask=hole())
    with demo.rig.model.model.diffusion_model.register_forward_pre_hook(lambda *_: passes.append(1)):
        together = studio.sample(*job, subject="rose")["samples"]
    assert len(passes) == 4 and (together - job[1]["samples"]).abs().max() > 0.1
    monkeypatch.setattr(HostDenoiser, "_stacked", lambda *_: None)
    torch.testing.assert_close(studio.sample(*job, subject="rose")["samples"], together, atol=1e-3, rtol=0)


def test_a_split_run_carries_the_edit(demo):
    source = demo.image("daisy_01")
    guidance, latent = demo.edit(source, "daisy", mask=hole())
    half = demo.ksampler(guidance, latent, 8, subject="sunflower", last_step=6)
    split = edited(demo, (guidance, half), steps=8, start_step=6, disable_noise=True)[0]
    whole = edited(demo, (guidance, latent), steps=8)[0]
    assert yellow(split - source, hole()) > 0.7 * yellow(whole - source, hole()) > 0


@pytest.mark.parametrize("preset", KINDS)
def test_every_preset_runs_by_default_and_as_published(demo, preset):
    source = demo.image("daisy_01")[:, 32:96, 32:96]
    guidance, latent = demo.edit(source, "daisy", preset=preset, mask=hole(64, 64))
    for each in (guidance, paper(guidance, preset=INSTAFLOW)):
        image = edited(demo, (each, latent), steps=3)[0]
        assert torch.equal(image[:, :20], source[:, :20]) and not torch.equal(image, source)

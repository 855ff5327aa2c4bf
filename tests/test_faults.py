"""Faults and load, through the real executor."""

import json
import random
import time

import pytest
import torch

from helpers import hole
from remote import N
from test_cases import ALL, crop


def memory(host):
    """Once the executor's cache holds nothing but the loaders."""
    start = N.EmptySD3LatentImage(width=16, height=16, batch_size=1)
    host.decode(host.ksampler(None, start, 1))
    return [int(each) for each in host.fetch(text=N.Memory(turn=time.time())).split()]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("cancel", "interrupted"), ("memory", "a memory fault"), ("code", "a code fault"), ("NaN", "NaN or infinite")],
)
def test_a_fault_at_any_step_leaves_the_host_as_it_was(host, demo, fault, message):
    guidance, latent = host.guide(demo.image(), mask=hole())

    def both(last_step):
        """Another `last_step` beyond the end makes the samplers run again."""
        return [host.decode(host.ksampler(each, latent, end=last_step)) for each in (None, guidance)]

    expected, before = both(99), memory(host)[0]
    for after in (0, 2, 4):
        failing = N.FailingGoal(vae=host.vae, fault=fault, after=after, guidance=guidance)
        with pytest.raises(RuntimeError, match=message):
            host.run(host.paper(failing, backpropagate=True) if after == 2 else failing, latent)
        assert all(map(torch.equal, both(100 + after), expected, strict=True))
    assert memory(host)[0] < before + 1e5


def test_200_queued_prompts_of_mixed_kinds_run_with_flat_memory(host, demo):
    dice = random.Random(0)

    def run(count):
        jobs = []
        for _ in range(count):
            image = crop(demo).roll(dice.randrange(48), 1)
            guidance, latent = dice.choice(list(ALL.values()))(host, image, hole(48, 48))
            samples = host.sample(guidance, latent, 2, dice.randrange(999))
            decoded = N.FlowChefDecode(samples=samples, vae=host.vae, guidance=guidance)
            jobs.append(host.server.queue(host.workflow(N.PreviewImage(images=decoded))))
        assert all(host.server.wait(job) for job in jobs)
        return memory(host)

    (tensors, process), (later_tensors, later_process) = run(40), run(160)
    assert later_tensors < tensors + 1e5 and later_process < process + 60e6


@pytest.mark.parametrize("kind", ALL)
def test_a_new_seed_reuses_the_guidance(host, demo, kind):
    guidance, latent = ALL[kind](host, crop(demo), hole(48, 48))
    first, second, again = (host.run(guidance, latent, 2, seed) for seed in (1, 2, 1))
    (last,) = json.loads(host.server.request("/history?max_items=1")).values()
    cached = {name.split()[0] for name in dict(last["status"]["messages"])["execution_cached"]["nodes"]}
    assert guidance.kind in cached and "FlowChefSampler" not in cached
    assert torch.equal(first, again) and not torch.equal(first, second)

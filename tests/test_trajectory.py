from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from fields import RUN, SIGMAS, aim, euler, field, run
from flowchef.benchmarks import gaussian
from flowchef.cost_functions.resample import gaussian_kernel
from flowchef.cost_functions.restore.diagnosis import Hints
from flowchef.cost_functions.restore.operators import Operator
from flowchef.cost_functions.restore.undo import undo
from flowchef.steering.default import DefaultMethod
from flowchef.steering.step import Move, Step
from flowchef.steering.trajectory import Aim, Trajectory

SHAPE = (2, 3, 64, 64)


class Towards:
    def __init__(self, target, keep):
        self.target, self.keep = target, torch.tensor(keep)

    def evaluate(self, denoise, x, sigma, arrival):
        return Step(sigma, sigma, denoise(x), None, x)

    def move(self, step):
        return Move(0.3 * (1 - step.next_sigma) * (self.target - step.denoised), self.keep)


def left_half():
    known = torch.zeros(2, 1, 64, 64)
    known[..., :32] = 1
    return known


@pytest.mark.parametrize("keep", [1.0, 0.6, 0.0])
def test_offset_under_euler_is_the_written_out_step(keep):
    x, target, denoise = torch.randn(SHAPE), torch.rand(SHAPE), field()
    result = run(Trajectory(Towards(target, keep), RUN), denoise, x)
    for s, t in pairwise(SIGMAS):
        estimate = denoise(x, s)
        noise = keep * (x - (1 - s) * estimate) / s + (1 - keep**2) ** 0.5 * RUN.fresh_noise(x, t, 1)
        x = (1 - t) * (estimate + 0.3 * (target - estimate)) + t * noise
    torch.testing.assert_close(result, x, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kept", [0.0, 0.7])
def test_offset_fades_as_a_stochastic_sampler_forgets(kept):
    def step(x, estimate, s, t):
        fresh = torch.randn(SHAPE, generator=torch.Generator().manual_seed(int(1000 * s)))
        return (1 - t) * estimate + t * (kept * (x - (1 - s) * estimate) / s + (1 - kept**2) ** 0.5 * fresh)

    x, target, denoise = torch.randn(SHAPE), torch.rand(SHAPE) + 2, field()
    result = run(Trajectory(Towards(target, 1.0), RUN), denoise, x, step=step)
    for s, t in pairwise(SIGMAS):
        estimate = denoise(x, s)
        x = step(x, estimate, s, t) + 0.3 * (1 - t) * (target - estimate)
    torch.testing.assert_close(result, x, atol=2e-3, rtol=0)


def test_a_run_split_in_two_ends_where_the_whole_run_does():
    x, method = torch.randn(SHAPE), Towards(torch.rand(SHAPE), 0.5)
    middle = run(Trajectory(method, RUN), field(), x, SIGMAS[:5])
    torch.testing.assert_close(
        run(Trajectory(method, RUN), field(), middle, SIGMAS[4:]), run(Trajectory(method, RUN), field(), x)
    )


def test_without_goals_the_run_is_eulers():
    x = torch.randn(SHAPE)
    result = run(Trajectory(DefaultMethod([], RUN), RUN), field(), x)
    for s, t in pairwise(SIGMAS):
        x = euler(x, field()(x, s), s, t)
    torch.testing.assert_close(result, x)


def test_inpainting_an_independent_field_keeps_the_known_and_samples_the_prior():
    picture, sigmas = torch.rand(SHAPE) / 4, torch.linspace(1, 0, 201).tolist()
    result = run(Trajectory(DefaultMethod([aim(picture, left_half())], RUN), RUN), field(), torch.randn(SHAPE), sigmas)
    torch.testing.assert_close(result[..., :32], picture[..., :32])
    assert result[..., 32:].mean() == pytest.approx(0.5, abs=0.01)
    assert result[..., 32:].std() == pytest.approx(0.2, rel=0.1)


def test_inpainting_a_correlated_field_finds_the_posterior_mean():
    picture = torch.tensor([0.2, 0.9]).view(2, 1, 1, 1) + 0.05 * torch.randn(SHAPE)
    method = DefaultMethod([aim(picture, left_half())], RUN)
    result = run(
        Trajectory(method, RUN),
        field(variance=0.05**2, shared=0.1),
        torch.randn(SHAPE),
        torch.linspace(1, 0, 21).tolist(),
    )
    torch.testing.assert_close(result[..., 32:].mean((1, 2, 3)), torch.tensor([0.2, 0.9]), atol=0.01, rtol=0)


def test_two_equal_goals_pull_as_one():
    picture, x = torch.rand(SHAPE), torch.randn(SHAPE)
    one, two = (DefaultMethod([aim(picture, left_half()) for _ in range(count)], RUN) for count in (1, 2))
    torch.testing.assert_close(run(Trajectory(two, RUN), field(), x), run(Trajectory(one, RUN), field(), x))


@pytest.mark.parametrize("steps", [4, 7, 50])
@pytest.mark.parametrize("strength", [0, 0.35, 1])
def test_strength_is_the_share_of_the_steps_that_run(steps, strength):
    start = replace(RUN, sigmas=(0.3 * torch.linspace(1, 0, steps + 1) ** 0.7).tolist())
    assert sum(start.share(0, strength, *step) for step in pairwise(start.sigmas)) == pytest.approx(strength * steps)


@pytest.mark.parametrize("operator", [Operator(), Operator(2, gaussian_kernel(1), True)])
def test_a_run_reads_nothing_back_from_the_device(operator, monkeypatch):
    """A meta tensor has no values, so any .item(), branch on data or copy to the CPU raises."""
    monkeypatch.setattr(type(RUN), "fresh_noise", lambda _, like, *__: torch.randn_like(like))  # no meta generator
    goal = undo(Hints(operator), torch.rand(SHAPE), left_half(), torch.device("cpu"))
    latent = goal.guess.to("meta")
    method = DefaultMethod([Aim(goal, latent)], RUN)
    assert run(Trajectory(method, RUN), field(), torch.empty_like(latent)).is_meta


@pytest.mark.parametrize(("keep", "follows"), [(1.0, True), (0.0, False)])
def test_a_samplers_extrapolation_counts_only_where_no_noise_is_renewed(keep, follows):
    def bold(x, estimate, s, t):
        return euler(x, estimate, s, t) + 0.1 * estimate

    x, method = torch.randn(SHAPE), Towards(torch.rand(SHAPE), keep)
    plain, extrapolated = (run(Trajectory(method, RUN), field(), x, step=step) for step in (euler, bold))
    assert torch.allclose(plain, extrapolated, atol=1e-4) != follows


@pytest.mark.parametrize("task", gaussian.TASKS)
def test_samples_of_a_gaussian_field_have_the_posteriors_mean_and_variance(task):
    few, usual, many = (gaussian.measure(task, steps, cases=3) for steps in (4, 20, 50))
    for found in (usual, many):
        assert 0.9 < found["variance"] < 1.1 and found["bias"] < 0.03
    assert many["bias"] < few["bias"] and abs(many["variance"] - 1) < abs(few["variance"] - 1)

"""The published algorithms, against their formulas."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

from fields import RUN, SIGMAS, Pixels, aim, field, run
from flowchef.cost_functions.published import Published
from flowchef.cost_functions.restore.operators import Operator
from flowchef.steering.published.flowchef import FlowChef, PaperSettings, total
from flowchef.steering.published.presets import INSTAFLOW, PRESETS, Recipe
from flowchef.steering.run import Run
from flowchef.steering.step import Step
from flowchef.steering.trajectory import Trajectory
from helpers import hole, paper, psnr, shrunk

SHAPE, D = (2, 3, 8, 8), 3 * 8 * 8


def states_of(settings, goal, x, sigmas=SIGMAS):
    states = []
    end = run(Trajectory(Published(settings)([goal], Run(Pixels, sigmas)), RUN), field(), x, sigmas, states=states)
    return [*states, end]


@pytest.mark.parametrize(("inner", "last"), [(1, 8), (3, 8), (2, 5)])
def test_algorithm_1_with_sgd_step_by_step(inner, last):
    y, known, x = torch.rand(SHAPE), (torch.rand(2, 1, 8, 8) > 0.5).float(), torch.randn(SHAPE)
    states = states_of(PaperSettings(Recipe("SGD", 0.01, 1000, 0), inner, last), aim(y, known), x)
    for index, (s, t) in enumerate(pairwise(SIGMAS)):
        v = (field()(x, s) - x) / s
        for _ in range(inner if index < last else 0):
            x = x - 0.01 * 1000 * 2 * known * (x + s * v - y) / D
        x = x + (s - t) * v
        torch.testing.assert_close(states[index + 1], x)


def test_algorithm_1_with_adam_through_the_decoder_step_by_step():
    y, x = torch.rand(2, 3, 4, 4), torch.randn(SHAPE)
    states = states_of(PaperSettings(Recipe("Adam", 0.02, 0, 1000)), aim(y, operator=Operator(2)), x)
    for index, (s, t) in enumerate(pairwise(SIGMAS)):
        v = (field()(x, s) - x) / s
        x = x - 0.02 * F.interpolate(F.avg_pool2d(x + s * v, 2) - y, scale_factor=2).sign() + (s - t) * v
        torch.testing.assert_close(states[index + 1], x)


def test_algorithm_2_step_by_step():
    y, x = torch.rand(SHAPE), torch.randn(SHAPE)
    states = states_of(PaperSettings(Recipe("SGD", 0.05, 1000, 0), backpropagate=True), aim(y), x)
    for index, (s, t) in enumerate(pairwise(SIGMAS)):
        jacobian = (1 - s) * 0.04 / ((1 - s) ** 2 * 0.04 + s**2)
        x = x - 0.05 * 1000 * 2 * jacobian * (field()(x, s) - y) / D
        x = x + (s - t) * (field()(x, s) - x) / s
        torch.testing.assert_close(states[2 * index + 2], x)


def test_presets_are_the_tables_at_their_own_size_and_length():
    pixel, latent = (
        PRESETS["pixel model (Table 6)"].carried_to(12288, 200),
        PRESETS[INSTAFLOW].carried_to(16384, 100),
    )
    assert (pixel.optimiser, pixel.learning_rate * pixel.pixel_scale) == ("SGD", 500)
    assert (latent.optimiser, latent.learning_rate, latent.latent_scale, latent.pixel_scale) == (
        "Adam",
        0.02,
        1e-3,
        1e3,
    )


@pytest.mark.parametrize("side", [8, 64])
@pytest.mark.parametrize("steps", [4, 50])
def test_the_sgd_preset_converges_at_any_size_and_length(side, steps):
    y, sigmas = torch.rand(1, 3, side, side), torch.linspace(1, 0, steps + 1).tolist()
    end = states_of(PaperSettings(PRESETS["pixel model (Table 6)"]), aim(y), torch.randn_like(y), sigmas)[-1]
    assert (end - y).abs().mean() < 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": INSTAFLOW},
        {"learning_rate": 0.15, "cost_space": "latent"},
        {"learning_rate": 0.15, "backpropagate": True},
    ],
)
def test_the_node_steers_the_hosts_models_in_inference_mode(demo, settings):
    small = shrunk(demo.image()[:, 32:96, 32:96], 2)
    guidance, latent = demo.guide(small, scale=2)
    steered, plain = (demo.decode(demo.ksampler(each, latent, 12)) for each in (paper(guidance, **settings), None))
    assert psnr(shrunk(steered, 2), small) > psnr(shrunk(plain, 2), small) + 3


def test_gradients_through_model_and_decoder_match_finite_differences(demo, monkeypatch):
    ratios = []

    def check(self, start, denoise, sigma, next_sigma):
        def loss(x):
            return total(self.costs[0].of(Step(sigma, next_sigma, denoise(x), self.run.codec), True, [()]))

        with self.run.gradients():
            x = start.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(x), x)
        probe = 0.01 * gradient / gradient.norm()
        ratios.append(float((loss(start + probe) - loss(start - probe)) / (2 * (probe * gradient).sum())))
        return start

    monkeypatch.setattr(FlowChef, "_descend", check)
    guidance, latent = demo.guide(demo.image()[:, :32, :32], mask=hole(32, 32))
    demo.sample(paper(guidance, backpropagate=True, cost_space="through the decoder"), latent, steps=2, denoise=0.5)
    assert ratios == pytest.approx([1, 1], abs=0.03)

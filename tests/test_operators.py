"""One contract for every operator."""

import pytest
import torch
from scipy import ndimage

from fields import RUN, Pixels
from flowchef.cost_functions.colour import from_opponent, to_opponent
from flowchef.cost_functions.masks import fill
from flowchef.cost_functions.published import Published
from flowchef.cost_functions.resample import gaussian_kernel
from flowchef.cost_functions.restore.diagnosis import Diagnosis, Hints
from flowchef.cost_functions.restore.noise import LEAST, Noise
from flowchef.cost_functions.restore.operators import Operator, blur_kernel
from flowchef.cost_functions.restore.projector import Projector
from flowchef.cost_functions.restore.repair import Repair
from flowchef.cost_functions.restore.undo import undo
from flowchef.steering.published.flowchef import PaperSettings, total
from flowchef.steering.published.presets import FLUX, PRESETS
from flowchef.steering.step import Step
from flowchef.steering.trajectory import Aim
from helpers import psnr

SHAKE = torch.tensor([[0, 0, 1, 3], [1, 2, 2, 0], [1, 0, 0, 0]]) / 10
OPERATORS = {
    "identity": Operator(),
    "2x": Operator(2),
    "3x": Operator(3),
    "gaussian": Operator(1, gaussian_kernel(1.5)),
    "motion": Operator(1, SHAKE),
    "grey": Operator(greyscale=True),
    "all": Operator(2, blur_kernel(0.8, SHAKE), True),
}
every_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
with_and_without_mask = pytest.mark.parametrize("masked", [False, True])


def scene():
    """Two pictures with a photograph's mix of smooth areas and texture."""
    coarse = torch.nn.functional.interpolate(torch.rand(2, 3, 6, 7), (48, 54), mode="bicubic")
    return 0.25 + 0.4 * coarse + 0.1 * torch.rand(2, 3, 48, 54)


def damaged(operator, picture, masked):
    observed = operator(picture)
    known = torch.ones_like(observed[:, :1])
    known[..., 5:11, 3:12] = 0 if masked else 1
    return observed * known, known


def goal_for(operator, picture, masked):
    observed, known = damaged(operator, picture, masked)
    return undo(Hints(operator, 0.0), observed.expand(-1, 3, -1, -1), known, picture.device)


@every_operator
def test_matches_scipy(operator):
    picture = expected = scene()
    if operator.greyscale:
        expected = torch.einsum("bchw,c->bhw", picture, torch.tensor([0.299, 0.587, 0.114]))[:, None]
    if operator.kernel is not None:
        expected = torch.from_numpy(ndimage.convolve(expected, operator.kernel[None, None], mode="nearest"))
    expected = expected.unflatten(3, (-1, operator.scale)).unflatten(2, (-1, operator.scale)).mean((3, 5))
    torch.testing.assert_close(operator(picture), expected)


@every_operator
def test_the_solvers_spectrum_is_the_adjoint(operator):
    x = scene()
    y = torch.zeros_like(operator(x))
    y[..., 7:-7, 7:-7].normal_()  # clear of the frame, where the torus and the picture differ
    spectrum = (
        torch.fft.fft2(y).repeat(1, 1, operator.scale, operator.scale) * operator.transfer((48, 54), x.device).conj()
    )
    seen = Operator(greyscale=operator.greyscale)(x)
    assert (seen * torch.fft.ifft2(spectrum).real).sum() == pytest.approx((operator(x) * y).sum().item(), abs=1e-3)


@every_operator
@with_and_without_mask
def test_the_solve_fits_the_observation(operator, masked):
    truth = scene()[:1]
    observed, known = damaged(operator, truth, masked)
    diagnosis, values = (
        Diagnosis(operator, 0, Noise.white(LEAST, observed.shape[1]), 1, False, ""),
        fill(observed, known),
    )
    repair, guess = Repair.of(diagnosis, truth, values, known, None, None, truth.device)
    projector, other = Projector(repair, guess.expand_as(truth), known, masked), truth.lerp(scene()[:1], 0.5)
    assert psnr(known * operator(guess + other - projector(other)), known * operator(truth)) > 45
    assert psnr(guess, projector(truth)) > 40


@every_operator
@with_and_without_mask
def test_the_gradient_matches_finite_differences(operator, masked):
    goal = goal_for(operator, scene(), masked)
    (cost,) = Published(PaperSettings(PRESETS[FLUX]))([Aim(goal, goal.guess)], RUN).costs
    x, direction = scene().requires_grad_(), scene()
    for through_decoder in (True, False):

        def loss(x, through_decoder=through_decoder):
            return total(cost.of(Step(1, 0, x, Pixels), through_decoder, [(), ()]))

        slope = (torch.autograd.grad(loss(x).sum(), x)[0] * direction).sum().item()
        assert slope != 0
        assert (loss(x + direction) - loss(x - direction)).sum().item() / 2 == pytest.approx(slope, abs=1e-5)


@every_operator
def test_an_item_does_not_depend_on_its_neighbour(operator):
    truth, other = scene(), scene()
    alone = goal_for(operator, truth[1:], True).finish(other[1:])
    torch.testing.assert_close(goal_for(operator, truth, True).finish(other)[1:], alone, atol=1e-3, rtol=0)


def test_opponent_colours_round_trip_and_keep_the_size_of_noise():
    noise = torch.randn(1, 3, 256, 256)
    torch.testing.assert_close(from_opponent(to_opponent(noise)), noise)
    torch.testing.assert_close(to_opponent(noise).std((0, 2, 3)), torch.ones(3), atol=0.01, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (17, 500), (33, 31)])
def test_one_known_pixel_fills_any_size(size):
    known = torch.zeros(1, 1, *size)
    known[..., -1, -1] = 1
    torch.testing.assert_close(fill(torch.full((1, 3, *size), 0.7), known), torch.full((1, 3, *size), 0.7))

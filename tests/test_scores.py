"""The benchmark's measures, on cases whose answers are known."""

import pytest
import torch

from flowchef.benchmarks.intervals import ratio
from flowchef.benchmarks.metrics import score
from flowchef.benchmarks.trials import means


def test_true_samples_have_the_least_energy_though_their_mean_is_nearer():
    def scores(variety):
        cases = (torch.randn(3, 1, 3, 32, 32) for _ in range(20))
        return means([score(variety * each[1:], each[0], None, torch.nn.functional.mse_loss) for each in cases])

    blurred, true, wild = map(scores, (0.3, 1, 2))
    assert blurred["distance"] < true["distance"] and true["energy"] < min(blurred["energy"], wild["energy"])
    assert true["apart"] / true["distance"] == pytest.approx(1, abs=0.02)
    assert true["detail"] / true["true detail"] == pytest.approx(1, abs=0.02)


def test_an_interval_holds_the_true_ratio_19_times_in_20():
    below = 1 + torch.rand(1000, 30)
    found = [
        ratio(*pair) for pair in zip((0.9 * below + 0.2 * torch.randn(1000, 30)).tolist(), below.tolist(), strict=True)
    ]
    assert sum(abs(value - 0.9) < margin for value, margin in found) == pytest.approx(950, abs=20)

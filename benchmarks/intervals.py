"""Means and ratios of means, with 95% confidence intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats


class Interval(NamedTuple):
    value: float
    margin: float
    """0 for a single sample, which tells nothing of its error."""

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}}" + f" ± {self.margin:{spec}}" * (self.margin > 0)


def ratio(above: Sequence[float], below: Sequence[float] | float = 1.0) -> Interval:
    """Of paired samples, by the delta method. Without `below`, it is the mean."""
    value = np.mean(above) / np.mean(below)
    errors = (np.asarray(above) - value * np.asarray(below)) / np.mean(below)
    margin = stats.t.ppf(0.975, len(errors) - 1) * stats.sem(errors) if len(errors) > 1 else 0
    return Interval(float(value), float(margin))

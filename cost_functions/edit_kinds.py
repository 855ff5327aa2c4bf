"""The nine kinds of edit in the paper's Table 8."""

from dataclasses import dataclass, replace

from ..steering.recipe import FLUX, INSTAFLOW, PRESETS, Recipe


@dataclass(frozen=True)
class Published:
    """One model's column. The two windows are shares of its steps."""

    recipe: Recipe
    full_source: float
    gain: float
    until: float = 1.0


@dataclass(frozen=True)
class Kind:
    hold: float
    """The share of the source's own detail that the default method keeps."""
    columns: dict[str, Published]
    is_local: bool = True

    def holding(self, structure: float) -> float:
        """`hold` at a `structure` of 0.5, none at 0, and all at 1."""
        return self.hold + (2 * structure - 1) * (1 - self.hold if structure > 0.5 else self.hold)


def _kind(
    hold: float, instaflow: tuple[float, int, int, int, float], flux: tuple[float, int, float], is_local: bool = True
) -> Kind:
    rate, until, inner_steps, full_source, gain = instaflow
    first = Published(Recipe("Adam", rate, 1e-5, 1e-5, (16384, 50), inner_steps), full_source / 50, gain, until / 50)
    rate, full_source, gain = flux
    second = Published(replace(PRESETS[FLUX], learning_rate=rate), full_source / 30, gain)
    return Kind(hold, {INSTAFLOW: first, FLUX: second}, is_local)


# InstaFlow: learning rate, max steps, optimisation steps, full source steps, edit guidance scale.
# Flux: learning rate, full source steps, edit guidance scale.
KINDS = {
    "change object": _kind(0.75, (0.5, 50, 1, 30, 2), (0.4, 5, 4.5)),
    "add object": _kind(0.55, (0.5, 50, 1, 30, 2), (0.5, 5, 4.5)),
    "remove object": _kind(0.2, (0.5, 50, 3, 0, 2), (0.5, 0, 4.5)),
    "change attribute": _kind(0.85, (0.5, 50, 2, 10, 4.5), (0.5, 2, 4.5)),
    "change pose": _kind(0.55, (0.5, 20, 2, 10, 8), (0.5, 5, 7.5)),
    "change colour": _kind(0.95, (0.5, 30, 2, 20, 8), (0.4, 3, 10)),
    "change material": _kind(0.85, (0.5, 50, 2, 20, 4), (0.5, 5, 4.5)),
    "change background": _kind(0.3, (1.0, 50, 4, 0, 3), (0.5, 0, 0)),
    "change style": _kind(0.8, (0.5, 30, 1, 30, 6), (0.4, 5, 10), is_local=False),
}

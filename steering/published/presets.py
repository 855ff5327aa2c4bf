"""The optimisers and the edits that the FlowChef paper publishes."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Recipe:
    """An optimiser for the mean squared error, times `latent_scale` or `pixel_scale`."""

    optimiser: str
    learning_rate: float
    latent_scale: float
    pixel_scale: float
    tuned_for: tuple[int, int] | None = None
    """The latent elements and steps that a published recipe holds for."""
    inner_steps: int = 1

    def carried_to(self, elements: int, steps: int) -> Recipe:
        """The recipe that moves each element as far over a whole run of another size and length."""
        if self.tuned_for is None:
            return self
        own_elements, own_steps = self.tuned_for
        rate, size = self.learning_rate * own_steps / steps, elements / own_elements
        if self.optimiser == "SGD":
            rate = min(rate, own_elements / (2 * self.latent_scale))  # beyond this, one step overshoots the target
        return replace(
            self, learning_rate=rate, latent_scale=size * self.latent_scale, pixel_scale=size * self.pixel_scale
        )


INSTAFLOW, FLUX = "InstaFlow (Tables 7 and 8)", "Flux (Table 8)"
PRESETS = {
    INSTAFLOW: Recipe("Adam", 0.02, 1e-3, 1e3, tuned_for=(16384, 100)),
    FLUX: Recipe("SGD", 0.5, 1e3, 1e3, tuned_for=(262144, 30)),
    "pixel model (Table 6)": Recipe("SGD", 1, 500, 500, tuned_for=(12288, 200)),
}


@dataclass(frozen=True)
class Column:
    """One model's values for one kind of edit. The two windows are shares of its steps."""

    recipe: Recipe
    full_source: float
    gain: float
    until: float = 1.0


def _row(instaflow: tuple[float, int, int, int, float], flux: tuple[float, int, float]) -> dict[str, Column]:
    rate, until, inner_steps, full_source, gain = instaflow
    first = Column(Recipe("Adam", rate, 1e-5, 1e-5, (16384, 50), inner_steps), full_source / 50, gain, until / 50)
    rate, full_source, gain = flux
    return {INSTAFLOW: first, FLUX: Column(replace(PRESETS[FLUX], learning_rate=rate), full_source / 30, gain)}


# InstaFlow: learning rate, max steps, optimisation steps, full source steps, edit guidance scale.
# Flux: learning rate, full source steps, edit guidance scale.
TABLE_8 = {
    "change object": _row((0.5, 50, 1, 30, 2), (0.4, 5, 4.5)),
    "add object": _row((0.5, 50, 1, 30, 2), (0.5, 5, 4.5)),
    "remove object": _row((0.5, 50, 3, 0, 2), (0.5, 0, 4.5)),
    "change attribute": _row((0.5, 50, 2, 10, 4.5), (0.5, 2, 4.5)),
    "change pose": _row((0.5, 20, 2, 10, 8), (0.5, 5, 7.5)),
    "change colour": _row((0.5, 30, 2, 20, 8), (0.4, 3, 10)),
    "change material": _row((0.5, 50, 2, 20, 4), (0.5, 5, 4.5)),
    "change background": _row((1.0, 50, 4, 0, 3), (0.5, 0, 0)),
    "change style": _row((0.5, 30, 1, 30, 6), (0.4, 5, 10)),
}

"""The optimisers that the FlowChef paper publishes."""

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

    def carried_to(self, elements: int, steps: int) -> "Recipe":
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

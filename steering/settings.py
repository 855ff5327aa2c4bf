"""The sampler's tuned constants. One set serves every model, size and number of steps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    keep: float = 0.9
    """c. Kept noise remembers past corrections: under 1, they cannot pile up."""

    inpaint_gap: float = 0.22
    """The fall in sigma between passes through the VAE, so that their number does not grow with the steps."""
    inpaint_context: int = 8
    """The cells round a hole that pass through the VAE with it."""

    restore_gap: float = 0.14
    """As `inpaint_gap`."""
    restore_from: float = 0.92
    """Above this sigma, a sharp picture and its blurred guess look alike, so the model is not asked."""
    dither: float = 0.045
    """An encoder magnifies faint patterns in a smooth picture. Under this much grain it answers in proportion."""
    colour_until: float = 0.4
    """Under this sigma, a model no longer mends a wrong hue."""

    views_shared: int = 4
    """Views share their noise down to blocks of which this many span a picture."""
    views_gap: float = 0.04
    """As `inpaint_gap`."""
    views_fine: float = 0.8
    """Under this sigma the object is fitted in finer voxels."""
    views_until: float = 0.2
    """Under this one a model adds only detail that the voxels cannot hold, and no longer cleans a pull."""
    views_prior: float = 0.3
    """How much the fit prefers an object that is alike all round, so that it cannot paint each side as another."""
    views_discord: float = 0.01
    """The power by which views of different objects miss a fit. Under it that preference fades, or it would erase
    whatever sticks out."""
    views_iterations: int = 6
    """Of each fit. It goes on from the last one, so few are needed."""

    push: float = 0.09
    """The RMS of a soft goal's push, where it acts, if there are `usual_pushes`."""
    usual_sigma: float = 0.6
    """A push grows with the root of sigma over this, since a model cleans less of it as the noise falls."""
    usual_pushes: int = 20
    """Pushes add up like a random walk, so their size falls with the root of their number."""
    most_push: float = 2.0
    """Times `push`: a model call cannot clean more."""
    recurrence_eta: float = 0.4
    """The share of fresh noise in a self-recurrence. The rest is the seed's, which anchors the pose."""
    shapes_until: float = 0.5
    """By this sigma the large shapes are settled, so a loss that composes them recurs above it."""
    probe: float = 0.1
    """The RMS of the nudge that finds the model's Jacobian, against the noise's."""
    probed_push: float = 0.7
    """Times `push`, since the model keeps all of a push along its own answer."""
    probed_tint: float = 0.25
    """What is kept of that answer's mean, which would run away."""
    momentum: float = 0.5
    """The share of the last push's direction in the next. What two views of a network agree on is seldom a trick."""

    search: float = 0.75
    """The share of the iterations that tries other noises, for a loss that searches."""
    sketch: tuple[float, ...] = (1, 0.75, 0.5, 0.25)
    """The noise levels at which such a noise is sketched, as shares of the first."""

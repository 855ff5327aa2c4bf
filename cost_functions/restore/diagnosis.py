"""What really happened to a picture. What the user states is a hint, which the picture must support."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..colour import own_colour
from ..masks import bounds, fill
from ..resample import blur, centred, shrink_to
from .focus import Focus
from .grain import measure_noise, without_texture
from .jpeg import find_jpeg
from .noise import FAINT, LEAST, Noise
from .operators import Operator
from .regions import core, within_borders
from .spectra import patches
from .wiener import Powers, Wiener

MASKED = 0.35  # noise under this share of the picture's own texture is not worth removing
MOST_STATED = 1.2  # times the noise that is measured
CORE = 0.45  # the share of a painted region that is taken to be inside its object
SHAPELESS = 0.015  # the doubt when the picture does not tell a disc from a bell
MIRRORED = 0.04  # the doubt of an enlarged picture, whose highest frequencies are mirror images of lower ones


@dataclass(frozen=True)
class Hints:
    operator: Operator
    noise: float | None = None
    """None measures it."""
    measure_blur: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.repairs or self.operator.greyscale)

    @property
    def repairs(self) -> bool:
        """Whether more than colour is to be restored."""
        return self.operator.scale > 1 or self.operator.kernel is not None or bool(self.noise) or self.measure_blur


@dataclass(frozen=True)
class Diagnosis:
    operator: Operator
    doubt: float
    """The variance of the error in its transfer function, where that is near 0."""
    noise: Noise
    colourful: float
    """0 for a black-and-white or tinted picture, which must be given no colour, and 1 for one in colour."""
    is_sound: bool
    """Whether there is nothing to undo."""
    text: str


def diagnose(hints: Hints, picture: Tensor, known: Tensor, where: Tensor | None) -> Diagnosis:
    """Of one picture, whose unknown pixels are filled smoothly."""
    jpeg = find_jpeg(picture)
    noise = measure_noise(picture, known, jpeg, Operator())
    frame = within_borders(picture)
    part = (picture[frame], known[frame]) if where is None else _core(picture, known, where)
    kernel, doubt, text = _blur(hints, *part, noise)
    operator = replace(hints.operator, kernel=kernel)
    if kernel is not None:
        noise = measure_noise(picture, known, jpeg, operator)
    if is_plain := operator.is_identity and not jpeg:
        noise = without_texture(picture, known, noise)
    text += "Its" if text else "Your input's"
    text += f" noise is {255 * noise.level:.1f} of 255 levels ({_kind(noise)})."
    if hints.noise is not None:
        # A deblurring that trusted noisy pixels would magnify their noise.
        level = min(max(hints.noise, LEAST if kernel is None else noise.level), MOST_STATED * noise.level)
        text += f" So noise was taken as {level:.3f}, not {hints.noise:.3f}." * (abs(level - hints.noise) > 0.005)
        noise = noise.scaled(level)
    is_sound = is_plain and noise.level < max(FAINT, MASKED * _texture(picture))
    text += " It was left as it is." * is_sound
    return Diagnosis(operator, doubt, noise, _colourful(picture, known), is_sound, text)


def _blur(hints: Hints, picture: Tensor, known: Tensor, noise: Noise) -> tuple[Tensor | None, float, str]:
    """The kernel, the doubt about it, and a sentence."""

    stated, scale = hints.operator.kernel, hints.operator.scale
    if stated is None and not hints.measure_blur:
        return None, 0, ""
    if (focus := Focus.of(picture, known, noise)) is None:
        return None, 0, "Your input is too small to show a blur. "

    def doubt(misfit: float) -> float:
        return 0.03 * max(0, misfit - 0.1) + SHAPELESS * focus.is_shapeless

    def clutter(kernel: Tensor, scale: int = scale) -> float:
        return _clutter(picture, known, noise, Operator(scale, kernel))

    def echoes(kernel: Tensor, misfit: float) -> bool:
        """A small sample of stripes or masts can have the spectrum of a shake. The less the proof, the fewer echoes."""
        plain = focus.smooth.blur.times(0.85 * focus.step).kernel()
        return clutter(kernel, 1) > (1.03 + 1.5 * max(0, focus.smooth.misfit - misfit)) * clutter(plain, 1)

    if stated is not None and (misfit := focus.misfit_of(stated, scale)) is not None:
        turned = stated.flip(0, 1)
        is_turned = (stated - turned).norm() > 0.3 * stated.norm() and clutter(turned) < 0.99 * clutter(stated)
        text = "Your input has the blur that you stated" + ", turned by 180 degrees" * bool(is_turned)
        return turned if is_turned else stated, doubt(misfit), f"{text}. "
    start = "Your input " if stated is None else "Your input does not have the blur that you stated. It "
    fit = focus.best
    if (found := focus.to_undo(fit)) and found.reverses and echoes(found.kernel(), fit.misfit):
        found = focus.to_undo(fit := focus.smooth)
    if found is None:
        return None, 0, f"{start}is sharp. "
    found = found.times(scale)
    unsure = MIRRORED if found.coarseness else doubt(fit.misfit)
    return found.kernel(), unsure, f"{start}has {found}. "


def _clutter(picture: Tensor, known: Tensor, noise: Noise, operator: Operator) -> float:
    """How far from sparse the edges are, once that blur is undone. A wrong one leaves echoes of each.

    This sees what a spectrum cannot: which way up a kernel is.
    """
    size = [min(side, 256) for side in picture.shape[-2:]]
    part = centred(picture, size)
    restored = blur(Wiener(operator, size, Powers.of(operator, part, centred(known, size), noise, 0.002))(part), 0.8)
    slopes = torch.hypot(restored.diff(dim=2)[..., 1:], restored.diff(dim=3)[..., 1:, :])
    return float(slopes.mean() / (slopes.square().mean().sqrt() + 1e-9))


def _kind(noise: Noise) -> str:
    if noise.jpeg:
        return f"a JPEG of quality {noise.jpeg.quality}" + ", resized since" * (abs(noise.jpeg.zoom - 1) > 0.02)
    return "hardly any" if noise.level < FAINT / 2 else "coarse grain" if noise.is_coarse else "fine grain"


def _core(picture: Tensor, known: Tensor, where: Tensor) -> tuple[Tensor, Tensor]:
    """The middle of a painted region. Its rim is likely to stray onto sharp surroundings."""
    inside = core(where, CORE)
    box = ..., *bounds(inside)
    return fill(picture[box], inside[box]), (known * inside)[box]


def _texture(picture: Tensor) -> float:
    """The RMS of fine detail in a typical place."""
    if min(picture.shape[-2:]) < 4:
        return 0.0
    return float(patches(picture, 4, 4000).var((2, 3)).mean(0).median().sqrt())


def _colourful(picture: Tensor, known: Tensor) -> float:
    if picture.shape[1] == 1:
        return 1.0
    small, weight = (shrink_to(each, min(64, max(picture.shape[-2:]) / 4)) for each in (picture, known))
    return min(1.0, max(0.0, (255 * float(own_colour(small, weight).norm() / (weight + 1e-6).norm()) - 1.5) / 3))

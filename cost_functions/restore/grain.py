"""Measures a picture's noise from the picture alone. Runs once, on the CPU."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..colour import luma, to_opponent
from .jpeg import Jpeg
from .noise import LEAST, RADII, Noise, interpolated
from .operators import Operator
from .spectra import as_measured, frequencies, known_shares, patches, periodogram, transfer

SIDE, FEWEST, MOST = 16, 40, 3000  # of patches
EDGES = torch.tensor([1.2, 2.1, 3.1, 4.1, 5.1, 6.1, 7.3, 8.6, 12]) / SIDE  # of the bands that they are measured in
# The deviation of white noise's logarithm, three bands at a time.
SCATTER = torch.tensor([0.51, 0.37, 0.28, 0.25, 0.22, 0.21, 0.21, 0.28])
# Noise is a sum of powers exp(-(f size)^steepness), fine to coarse: blurred like grain, or cut off as by enlarging.
GRAINS, STEEPNESS = torch.tensor([[0, 2.8, 2.9, 4.0, 4.4, 5.9, 6.3, 8.8], [2, 2, 6, 6, 2, 6, 2, 2]])
MOST_MIDDLE = 0.09  # the root of the power of grain that shows in the middle tones alone
# For each of the three signs that tell grain from texture: where it begins to, and where it is certain.
NO_PROOF, PROOF = torch.tensor([[1.75, 0.45, 4.2], [1.25, 0.75, 5.0]])
FLATTEST = 0.2  # the share of patches that the noise is read from

_RADIUS = torch.hypot(*frequencies((SIDE, SIDE))).flatten()
_INSIDE = ((_RADIUS[:, None] > EDGES[:-1]) & (_RADIUS[:, None] <= EDGES[1:])).float()
_BANDS = F.normalize(_INSIDE, 1, 0)
_CENTRES, _WEIGHTS = _RADIUS @ _BANDS, _INSIDE.sum(0).sqrt()


def measure_noise(picture: Tensor, known: Tensor, jpeg: Jpeg | None, operator: Operator) -> Noise:
    """Of one picture, grey or in colour, where it is known. The rest must be filled smoothly.

    Blurred texture looks like coarse grain, so the answer is better once the `operator` holds the blur.
    """
    least = Noise.white(LEAST, picture.shape[1])
    if min(picture.shape[-2:]) < SIDE:
        return least
    found = _bands(picture, known)
    power, ceiling = _grain(*found, _texture(operator)) if found else (least.grain, None)
    power = least.grain.maximum(power).clamp(min=_colour_floor(picture, known))
    if operator.kernel is not None and len(power) == 3:
        # Blurred texture hides coarse noise in the brightness, but not in the colours. Deblurring would magnify it.
        power = power.maximum(power[1:].mean(0))
    if jpeg is None or min(jpeg.error.shape[-2:]) < SIDE:
        return Noise(power, least.compression, ceiling=ceiling)
    planes = to_opponent(jpeg.error if picture.shape[1] == 3 else luma(jpeg.error))
    bands = periodogram(patches(planes, SIDE, MOST // 8)).mean(1).flatten(1) @ _BANDS
    in_file = RADII * jpeg.zoom
    error = jpeg.zoom**2 * interpolated(bands, _CENTRES, in_file)
    if jpeg.zoom > 1.1:  # enlarging adds no finer noise
        error = error / (1 + (2 * in_file) ** 8)
    spurious = 0.1 if operator.kernel is None else 1  # a blurred picture had little to drop
    return Noise(power, error, jpeg, spurious, ceiling)


def _texture(operator: Operator) -> Tensor | None:
    """The bands of the finest texture under a blur."""
    if operator.kernel is None:
        return None
    gain = transfer(operator.kernel, 2 * SIDE, operator.scale).abs() ** 2
    return F.normalize(as_measured(gain).flatten() @ _BANDS + 1e-12, math.inf, 0)


def _telling(squares: Tensor) -> Tensor:
    """Which patches could show noise: not those with clipped highlights or shadows, a border or a caption's ground."""
    clipped = ((squares <= 0) | (squares >= 1)).float().mean((0, 2, 3))
    still = (squares.diff(dim=2)[..., 1:].abs() + squares.diff(dim=3)[..., 1:, :].abs()).amax(0) == 0
    return (clipped < 0.25) & (still.flatten(1).sum(1) < still[0].numel() * 0.7)


def without_texture(picture: Tensor, known: Tensor, noise: Noise) -> Noise:
    """Foliage, gravel or fur that fills the frame passes for grain. Real grain would be the same in all the flattest
    places, or outweigh the texture, or show in a plainly flat place. As far as none of that holds, only what differs
    between the colours counts."""
    if (found := _bands(picture, known)) is None:
        return noise
    bands, power = found[0][:1], noise.added(_CENTRES)[0]
    weight = F.normalize(power * _WEIGHTS**2, 1, 0)
    flattest, most = (_unevenness(bands, *shares)[0] @ weight for shares in ((0.01, 0.08), (0.1, 0.7)))
    signs = torch.stack([flattest, power / bands[0].median(0).values @ weight, most])
    proof = ((signs - NO_PROOF) / (PROOF - NO_PROOF)).clamp(0, 1).max()
    floor = noise.grain.clamp(max=max(LEAST**2, _colour_floor(picture, known)))
    return replace(noise, grain=floor.lerp(noise.grain, proof))


def _bands(picture: Tensor, known: Tensor) -> tuple[Tensor, Tensor] | None:
    """(planes, patches, bands), and each patch's brightness. None if too few could show noise."""
    if min(picture.shape[-2:]) < SIDE:
        return None
    squares = patches(picture, SIDE, MOST)
    share, is_whole = known_shares(known, SIDE, MOST)
    usable = _telling(squares) & is_whole & (share > 0.2)
    if usable.sum() < FEWEST:
        return None
    planes = to_opponent(squares[:, usable].transpose(0, 1))
    bands = periodogram(planes).flatten(2).transpose(0, 1) @ _BANDS / share[usable, None] + 1e-10
    return bands, squares[:, usable].mean((0, 2, 3))


def _grain(bands: Tensor, tones: Tensor, texture: Tensor | None) -> tuple[Tensor, Tensor]:
    """The likeliest, and its ceiling."""
    # Film and scans have little grain near black and white, so the middle tones are measured on their own too.
    middle = (tones - 0.55).abs() < 0.35
    found = _floor(bands, texture, 3.8).maximum(_steady(bands))
    if FEWEST <= middle.sum() < 0.95 * len(middle):
        own = _floor(bands[:, middle], texture, 3.5)
        # No film is so grainy there and clean elsewhere. That is a textured subject on a dark or a white ground.
        found = found.maximum(own * (own[0, 0] < MOST_MIDDLE**2))
    return found, _ceiling(bands[:, middle] if middle.sum() >= FEWEST else bands)


def _ceiling(bands: Tensor) -> Tensor:
    flattest = (bands.log() @ _WEIGHTS).topk(max(4, bands.shape[1] // 25), largest=False).indices
    return interpolated(bands.take_along_dim(flattest[..., None], 1).mean(1), _CENTRES, RADII)


def _grains(radius: Tensor) -> Tensor:
    return torch.exp(-((radius[..., None] * GRAINS) ** STEEPNESS)).movedim(-1, 0)


def _unevenness(bands: Tensor, low: float, high: float) -> Tensor:
    """How far each band and its neighbours differ between two quantiles of the patches. It is 1 for pure noise."""
    relative = bands / bands.quantile(high, 1, keepdim=True)
    pooled = F.avg_pool1d(relative, 3, 1, 1, count_include_pad=False).log()
    shares = torch.tensor([low, high])
    return (pooled.quantile(shares, 1).diff(dim=0)[0] / torch.special.ndtri(shares).diff()) / SCATTER


def _scarcity(bands: Tensor) -> float:
    """Up to 1 for a small picture, which may well have no flat place."""
    return max(0, 1 - bands.shape[1] / 400)


def _steady(bands: Tensor) -> Tensor:
    """A band that is as strong in most patches as in the rest is noise, whatever the shape of the spectrum."""
    steady = (1.65 - 0.6 * _scarcity(bands) - _unevenness(bands, 0.1, 0.7)).div(0.5).clamp(0, 1) * bands.quantile(
        0.3, 1
    )
    steady[:, 0] = steady[:, 1]  # too few frequencies to tell
    return interpolated(steady, _CENTRES, RADII)


def _floor(bands: Tensor, texture: Tensor | None, most_uneven: float) -> Tensor:
    """From (planes, patches, bands), the noise that the flattest patches share.

    Detail comes and goes, and noise is the same everywhere. So they are fitted, by Whittle's likelihood, as the noise
    plus their own amounts of two spectra of detail: the busy patches', made flatter and made steeper.
    """
    order = (bands.log() @ _WEIGHTS).argsort()[..., None]
    ranked, count = bands.take_along_dim(order, 1), bands.shape[1]
    flat, busy = ranked[:, : int(FLATTEST * count)], ranked[:, count // 2 :].log().mean(1, True).exp()
    usual, rise = flat.log().mean(1, True).exp(), _CENTRES / _CENTRES[0]
    shapes = as_measured(_grains(torch.hypot(*frequencies((2 * SIDE, 2 * SIDE))))).flatten(1) @ _BANDS + 1e-9
    amounts, shares = (usual / shapes).amin(2)[:, None] / len(shapes), flat[..., :1] / busy[..., :1] / 3
    for _ in range(50):
        noise = amounts @ shapes
        detail = (busy - noise).maximum(0.05 * busy)
        detail = detail.minimum(detail[..., :1] * rise**-1.5) * torch.stack([rise**0.3, rise**-1.5])
        if texture is not None:
            detail = torch.cat([detail, detail[:, :1, :1] * texture], 1)
        model = shares.expand(-1, -1, detail.shape[1]) @ detail + noise
        shares = shares * (flat / model**2 * _WEIGHTS @ detail.mT) / (_WEIGHTS / model @ detail.mT)
        model = shares @ detail + noise
        amounts = amounts * ((flat / model**2).sum(1, True) * _WEIGHTS @ shapes.T)
        amounts = amounts / ((1 / model).sum(1, True) * _WEIGHTS @ shapes.T)
    # The flattest patches may still be texture. Then they differ, or the fit is a small part of every band.
    # Coarse grain is the most like texture, above all in a small or a blurred picture.
    uneven, scarce, trusted = _unevenness(bands, 0.04, 0.25), _scarcity(bands), torch.zeros(len(bands), len(RADII))
    coarse = (0.25 + 0.4 * scarce, 2.5 * scarce) if texture is None else (0.5 + 0.25 * scarce, 1.5 * scarce)
    for first, own, (least_share, caution) in ((0, slice(1), (0.25, 0.6 * scarce)), (1, slice(1, None), coarse)):
        seen = (((amounts[..., first:] @ shapes[first:] / usual)[:, 0] - least_share) / 0.3).clamp(0, 1)
        typical = (seen * uneven).sum(1, True) / (seen.sum(1, True) + 1e-6)
        trust = seen.amax(1, True) * ((most_uneven - caution - typical) / 1.2).clamp(0, 1)
        trusted += trust * amounts[:, 0, own] @ _grains(RADII)[own]
    return 1.2 * trusted  # the flattest patches have had less than their share


def _colour_floor(picture: Tensor, known: Tensor) -> float:
    """The variance of white noise that differs between the colours, which needs no flat place to show.

    It gives the covariance of small patches a level floor of eigenvalues; those of a clean picture keep falling.
    """
    squares = patches(picture, 3, 4 * MOST)
    usable = (patches(known, 3, 4 * MOST)[0] > 0.9).flatten(1).all(1) & _telling(squares)
    if picture.shape[1] == 1 or usable.sum() < 300:
        return 0.0
    rows = squares[:, usable].transpose(0, 1).flatten(1).double()
    white = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0)).double()
    levels = torch.linalg.eigvalsh(rows.T.cov()).clamp(min=1e-12) / torch.linalg.eigvalsh(white.T.cov())
    lowest, middle = levels[:4].mean(), levels[6:12].mean()
    return float(lowest * (1.15 * lowest / middle).clamp(max=1) ** 2)

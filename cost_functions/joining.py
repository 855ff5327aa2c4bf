"""Makes one problem of two hard goals, whatever their order, or says why they cannot both be met."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from .brief import Brief
from .colour import luma
from .edit.regions import Region
from .hold.source import SourceHold
from .masks import union
from .resample import resize
from .restore.diagnosis import Hints
from .restore.operators import Operator

ROUNDING = 1.5 / 255
THUMBNAIL, OTHER_SCENE = (16, 16), 0.06  # the RMS difference in brightness, at that size, that no damage explains
APART = "Sample one, and give its result to the other."
DIFFERENT = f"their images differ. Give both the same image. {APART}"


class Conflict(ValueError):
    def __init__(self, first: str, second: str, cause: str) -> None:
        super().__init__(f"The chained guidances {first} and {second} cannot both be met: {cause}")


def joined(a: Brief, b: Brief) -> Brief | None:
    """None if they are different views of one scene, such as a small picture and a large one with a hole."""

    def refuse(cause: str) -> NoReturn:
        raise Conflict(a.name, b.name, cause)

    if a is b:
        return a
    if (a.timing.frames > 1) != (b.timing.frames > 1):
        return None
    if (found := _picture(a, b)) is None:
        if a.regions or b.regions or (a.hints.is_empty and b.hints.is_empty):
            refuse(DIFFERENT)
        if _distance(a.picture, b.picture, union(_thumbnail(a.hole), _thumbnail(b.hole))) > OTHER_SCENE:
            refuse(DIFFERENT)
        return None
    restoring = [each for each in (a, b) if not each.hints.is_empty]
    colouring = [each.where_colour for each in (a, b) if each.hints.operator.greyscale]
    hints, where = _damage(a, b, refuse)
    if a.painting is not None and b.painting is not None and not _same(a.painting, b.painting):
        refuse("each has its own colours. Paint all the dabs on one image.")
    regions = a.regions + tuple(new for new in b.regions if not any(_is_twin(new, old) for old in a.regions))
    return Brief(
        found[0],
        max(each.strength for each in restoring or [each for each in (a, b) if each.hole is not None] or [a]),
        found[1],
        hints,
        where,
        _anywhere(*colouring),
        b.painting if a.painting is None else a.painting,
        regions,
        union(a.spared, b.spared),
        union(a.transparency, b.transparency),
        max(a.timing, b.timing),
        max(a.zoom, b.zoom),
        _chosen(a.area, b.area, default=Brief.area),
        _chosen(a.focus, b.focus, default=Brief.focus),
    )


def with_hold(brief: Brief, hold: SourceHold) -> Brief:
    """Restore and Edit keep a picture in its place and colours, so all that Hold can add is its mask."""
    if _distance(brief.picture, hold.source, union(_thumbnail(brief.hole), _thumbnail(hold.mask))) > OTHER_SCENE:
        raise Conflict(brief.name, hold.name, DIFFERENT)
    if hold.mask is None:
        return brief
    if not hold.mask.any():
        if brief.regions or brief.hole is not None:
            raise Conflict(brief.name, hold.name, "one changes the image, and the other has allow_changes off.")
        return brief
    return replace(brief, spared=union(brief.spared, resize(hold.mask, brief.picture.shape[-2:]).clamp(0, 1)))


def both_holds(a: SourceHold, b: SourceHold) -> SourceHold:
    if a.source.shape[1:] != b.source.shape[1:] or not _same(a.source, b.source):
        raise Conflict(a.name, f"a second {b.name}", "their images differ. Keep one of them.")
    return replace(
        max(a, b, key=lambda each: len(each.source)),
        mask=union(a.mask, b.mask),
        finds=a.finds or b.finds,
        colour=max(a.colour, b.colour),
        geometry=max(a.geometry, b.geometry),
    )


def _picture(a: Brief, b: Brief) -> tuple[Tensor, Tensor | None] | None:
    """The one picture that both are of, and its hole."""
    if a.picture.shape[1:] != b.picture.shape[1:]:
        return None
    if _same(a.picture, b.picture):
        return max(a.picture, b.picture, key=len), union(a.hole, b.hole)
    first, second = (torch.zeros(()) if each.hole is None else each.hole for each in (a, b))
    picture = a.picture.where(first < second, b.picture.where(second < first, (a.picture + b.picture) / 2))
    shared = first.maximum(second) < 1
    if not shared.any():  # each gives its own part, as in a collage
        return picture, first.minimum(second)
    return (picture, union(a.hole, b.hole)) if ((a.picture - b.picture) * shared).abs().max() < ROUNDING else None


def _damage(a: Brief, b: Brief, refuse: Callable[[str], NoReturn]) -> tuple[Hints, Tensor | None]:
    """What both say of it, and where blur and noise are undone."""
    stating = [each for each in (a, b) if not each.hints.is_empty]
    repairing = [each for each in stating if each.hints.repairs]
    said = [_stated(each) for each in stating]
    if (
        repairing[1:]
        and not _same(a.where, b.where)
        and not all(map(_same, said[0].values(), said[1].values(), strict=True))
    ):
        refuse(f"they undo different damage in different places of the image. {APART}")

    def agreed(name: str) -> Any:
        given = [each[name] for each in said if each[name] is not None]
        if given[1:] and not _same(*given):
            refuse(f"each states another {name} for the image. State it in one of them.")
        return next(iter(given), None)

    operator = Operator(
        math.ceil(agreed("scale") or 1), agreed("blur"), any(each.hints.operator.greyscale for each in stating)
    )
    where = _anywhere(*(each.where for each in repairing or stating))
    return Hints(operator, agreed("noise"), bool(agreed("measured"))), where


def _chosen(*values: Any, default: Any) -> Any:
    return min((each for each in values if each != default), default=default)


def _stated(brief: Brief) -> dict[str, Any]:
    """None for what is left at its default."""
    hints, scale, measured = brief.hints, brief.zoom, brief.hints.measure_blur or None
    return {
        "scale": None if scale == 1 else scale,
        "blur": hints.operator.kernel,
        "noise": hints.noise,
        "measured": measured,
    }


def _anywhere(*places: Tensor | None) -> Tensor | None:
    """None is everywhere."""
    return None if any(each is None for each in places) else union(*places)


def _same(a: object, b: object) -> bool:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return not isinstance(a, Tensor) and not isinstance(b, Tensor) and a == b
    fits = a.shape[1:] == b.shape[1:] and (len(a) == len(b) or 1 in (len(a), len(b)))
    return a is b or (fits and torch.equal(*torch.broadcast_tensors(a, b)))


def _is_twin(a: Region, b: Region) -> bool:
    settings = [(id(each.source), id(each.target), each.kind, each.structure, each.strength) for each in (a, b)]
    return settings[0] == settings[1] and _same(a.mask, b.mask)


def _thumbnail(planes: Tensor | None) -> Tensor | None:
    return None if planes is None else resize(planes, THUMBNAIL)


def _distance(a: Tensor, b: Tensor, ignored: Tensor | None) -> float:
    power = (luma(resize(a, THUMBNAIL)) - luma(resize(b, THUMBNAIL))).square()
    counted = torch.ones_like(power) * (1 if ignored is None else ignored < 0.01)
    return float((power * counted).sum() / counted.sum().clamp(min=1)) ** 0.5

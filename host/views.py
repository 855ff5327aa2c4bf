"""Shows the model one crop or tile at a time, each with its own part of ControlNets and regional prompts."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from comfy.patcher_extension import WrapperExecutor
from torch import Tensor

from ..cost_functions.framing.stitch import shown
from ..cost_functions.resample import centred, resize
from ..steering.tiles import Box, Tiles
from .guidance import Guidance

Cond = dict[str, Any]
View = tuple[float, ...]
"""Top, bottom, left and right, as shares of the whole picture."""


@dataclass
class Views:
    """A wrapper of the host's `calc_cond_batch`. CFG and what follows it see the whole latent, so any sampler works."""

    crops: Sequence[View]
    """One for each item, or one for all."""
    items: Sequence[int]
    """The picture that each crop is from."""
    shape: float
    """The whole picture's width over its height."""
    tiles: Tiles | None
    cell: int
    controls: dict[tuple[int, int, View], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, guidance: Guidance, cell: int) -> Views | None:
        stitch, tiles = guidance.stitch, guidance.tiles
        if stitch and stitch.sources is not None:
            count = len(stitch.crops) if stitch.brief.timing.frames == 1 else 1
            height, width = stitch.brief.size
            return cls(stitch.views[:count], [crop.item for crop in stitch.crops], width / height, tiles, cell)
        return tiles and cls([(0, 1, 0, 1)], [0], tiles.columns[-1].stop / tiles.rows[-1].stop, tiles, cell)

    def __call__(
        self, executor: WrapperExecutor, model: Any, conds: list[Any], x: Tensor, sigma: Tensor, *args: Any
    ) -> list[Tensor]:
        def answers(place: int, x: Tensor, sigma: Tensor, box: Box) -> Tensor:
            (top, bottom, left, right), (height, width) = self.crops[place], x.shape[-2:]
            down, across = (bottom - top) / height, (right - left) / width
            view = (
                top + down * box[0].start,
                top + down * box[0].stop,
                left + across * box[1].start,
                left + across * box[1].stop,
            )
            part = x[(..., *box)]
            own = [each and [self._seen(cond, place, view, x, part.shape) for cond in each] for each in conds]
            return torch.stack(executor(model, own, part, sigma, *args))

        def item(place: int, x: Tensor, sigma: Tensor) -> Tensor:
            if not self.tiles:
                return answers(place, x, sigma, (slice(0, x.shape[-2]), slice(0, x.shape[-1])))
            return self.tiles.blended((answers(place, x, sigma, box) for box in self.tiles.boxes(self.cell)), self.cell)

        count = len(self.crops)
        return list(torch.cat([*map(item, range(count), x.chunk(count), sigma.chunk(count), strict=True)], 1))

    def prepare(self, executor: WrapperExecutor, model: Any, shape: Sequence[int], *args: Any, **kwargs: Any) -> Any:
        """A wrapper of `prepare_sampling`: the host is to set memory aside for one view."""
        size = [span.stop for span in self.tiles.boxes(self.cell)[0]] if self.tiles else shape[-2:]
        return executor(model, [max(1, shape[0] // len(self.crops)), *shape[1:-2], *size], *args, **kwargs)

    def _part(self, planes: Tensor, place: int, view: View) -> Tensor:
        items = [self.items[place]] if self.crops[1:] else range(len(planes))
        return shown(planes.flatten(1, -3), [view] * len(items), items).unflatten(1, planes.shape[1:-2])

    def _seen(self, cond: Cond, place: int, view: View, whole: Tensor, own: torch.Size) -> Cond:
        """The host has fitted masks, areas and a model's extra planes to the latent, as if that were the picture."""

        def fitted(planes: Tensor) -> Tensor:
            part = self._part(planes, place, view)
            return resize(part.flatten(1, -3).float(), own[-2:]).unflatten(1, part.shape[1:-2]).to(planes)

        cond, extras = dict(cond), dict(cond["model_conds"])
        if area := cond.pop("area", None):
            (*_, height, width), (*_, top, left) = area[: len(area) // 2], area[len(area) // 2 :]
            inside = torch.zeros_like(whole[:1, 0])
            inside[..., top : top + height, left : left + width] = 1
            cond["mask"] = inside * cond.get("mask", 1)
        if "mask" in cond:
            cond["mask"] = fitted(cond["mask"][:, None])[:, 0]
        if "c_concat" in extras:
            extras["c_concat"] = type(extras["c_concat"])(fitted(extras["c_concat"].cond))
        return cond | {"model_conds": extras, "control": self._control(cond.get("control"), place, view)}

    def _control(self, control: Any, place: int, view: View) -> Any:
        """A copy for each view, so that its hint is encoded once."""
        if control is None:
            return None
        if (key := (id(control), place, view)) not in self.controls:
            own = self.controls[key] = copy.copy(control)
            hints = []
            for hint in (control.cond_hint_original, *control.extra_concat_orig):
                height, width = hint.shape[-2:]  # the host would crop it to the picture's shape
                size = min(height, round(width / self.shape)), min(width, round(height * self.shape))
                hints.append(self._part(hint if size == (height, width) else centred(hint, size), place, view))
            own.cond_hint, own.cond_hint_original, own.extra_concat_orig = None, hints[0], hints[1:]
            own.previous_controlnet = self._control(control.previous_controlnet, place, view)
        return self.controls[key]

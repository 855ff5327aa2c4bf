"""The model inside a running sampler, as the denoiser of a flow."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import comfy.model_management
import comfy.sampler_helpers
import torch
from comfy.samplers import CFGGuider
from torch import Tensor

from .codec import fold, unfold
from .parametrisation import Parametrisation

Conds = list[dict[str, Any]]
# With any of these, a conditioning is more than a set of tensors to stack.
PLACED = {"area", "mask", "control", "gligen", "hooks", "default", "timestep_start", "timestep_end"}


def _key(prompt: object) -> str:
    return "positive" if prompt is None else f"flowchef {id(prompt)}"


def add_prompts(guider: CFGGuider, prompts: Iterable[object]) -> None:
    """Before sampling, so that the host prepares them with its own. The guider's `conds` last for one run."""
    for prompt in prompts:
        if "positive" not in guider.conds:
            raise ValueError(f"FlowChef needs a guider with a positive prompt, and {type(guider).__name__} has none.")
        guider.conds[_key(prompt)] = comfy.sampler_helpers.convert_cond(prompt)


@dataclass(frozen=True)
class HostDenoiser:
    guider: CFGGuider
    predict: Callable[[Tensor, Tensor], Tensor]
    """The guider's own, with its CFG and every patch."""
    shape: torch.Size
    sigma: Tensor
    """The model's own."""
    gain: float = 1.0
    """Its state over the flow's x."""
    may_skip: bool = False
    may_stack: bool = True

    def __call__(self, x: Tensor) -> Tensor:
        comfy.model_management.throw_exception_if_processing_interrupted()
        state = unfold(self.gain * x, self.shape[2:-2])
        return fold(self.predict(state, self.sigma[:1].repeat(len(state))))

    def at(self, sigma: float) -> HostDenoiser:
        gain = Parametrisation.of(self.guider.model_patcher).gain(sigma)
        return replace(self, sigma=torch.full_like(self.sigma, gain * sigma), gain=gain)

    def ask(self, *queries: tuple[Tensor, object]) -> Sequence[Tensor]:
        conds = [self.guider.conds[_key(prompt)] for _, prompt in queries]
        if stacked := self.may_stack and self._stacked(conds, len(queries[0][0]) // self.shape[2:-2].numel()):
            return self._under(stacked, torch.cat([x for x, _ in queries])).chunk(len(queries))
        return [self._under(each, x) for each, (x, _) in zip(conds, queries, strict=True)]

    def _under(self, conds: Conds, x: Tensor) -> Tensor:
        positive, self.guider.conds["positive"] = self.guider.conds["positive"], conds
        try:
            return self(x)
        finally:
            self.guider.conds["positive"] = positive

    def _stacked(self, conds: Sequence[Conds], batch: int) -> Conds | None:
        """One conditioning with a prompt for each `batch` items, by the host's own rules for shapes."""
        if any(len(each) != 1 or PLACED & each[0].keys() for each in [*conds, *self.guider.conds.values()]):
            return None
        # A large batch is no faster. What the host always keeps free is the same in every run, and so is the picture.
        needed = self.guider.inner_model.memory_required([len(conds) * batch, *self.shape[1:]])
        first, *rest = (
            {key: part.process_cond(batch_size=batch, area=None) for key, part in each[0]["model_conds"].items()}
            for each in conds
        )
        if needed > comfy.model_management.minimum_inference_memory() or not all(
            other.keys() == first.keys() and all(first[key].can_concat(other[key]) for key in first) for other in rest
        ):
            return None
        parts = {key: type(part)(part.concat([other[key] for other in rest])) for key, part in first.items()}
        return [conds[0][0] | {"model_conds": parts}]

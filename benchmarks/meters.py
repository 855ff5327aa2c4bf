"""Counts what a run costs."""

import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import comfy.samplers
import torch
from comfy.sd import VAE
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..host.codec import VaeCodec


@contextmanager
def metered() -> Iterator[dict[str, float]]:
    """Model calls, VAE passes and seconds, for one picture. A CFG pair is one call; backward passes are not counted."""
    cost: Any = Counter(calls=0, vae=0)

    def count_call(model: Any, conds: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        cost["calls"] += len(x)
        return predict(model, conds, x, *args, **kwargs)

    predict = comfy.samplers._calc_cond_batch

    def counted(original: Callable[..., Any]) -> Callable[..., Any]:
        def count_pass(*args: Any) -> Any:
            cost["vae"] += 1
            return original(*args)

        return count_pass

    with ExitStack() as stack:
        stack.enter_context(mock.patch("comfy.samplers._calc_cond_batch", count_call))
        for owner in (VAE, VaeCodec):
            for name in ("encode", "decode"):
                stack.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name))))
        start = time.perf_counter()
        yield cost
        cost["seconds"] = time.perf_counter() - start


def tensors(*trees: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


class PeakMemory(TorchDispatchMode):
    """The most bytes alive at once in tensors made inside the block, on any device."""

    def __init__(self) -> None:
        super().__init__()
        self.alive = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:  # in inference mode, composite operations arrive whole
            result = func.decompose(*args, **kwargs)
        if result is NotImplemented:
            result = func(*args, **kwargs)
            self.record(func, args, kwargs, result)
        return result

    def record(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        seen = [tensor.untyped_storage() for tensor in tensors(args, kwargs)]
        for storage in (tensor.untyped_storage() for tensor in tensors(result)):
            if not any(storage is other for other in seen):
                seen.append(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, size: int) -> None:
        self.alive += size
        self.peak = max(self.peak, self.alive)

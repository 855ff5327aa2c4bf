"""Autograd through the host's models, although nodes run in inference mode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import comfy.model_management
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_inference():
        return tensor
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


class _OrdinaryTensors(TorchFunctionMode):
    """Autograd refuses to save inference tensors, so each is passed as an ordinary one on the same memory."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, _alias, (args, kwargs or {}))
        return func(*args, **kwargs)


@contextmanager
def gradients() -> Iterator[None]:
    # Aliases escape torch's check for in-place changes, and the host reuses its buffers. Without a copy of every
    # saved tensor, gradients would be silently wrong.
    copies = torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda tensor: tensor)
    was_training = getattr(comfy.model_management, "in_training", False)
    comfy.model_management.in_training = True  # newer hosts then avoid kernels that have no backward pass
    try:
        with torch.inference_mode(False), torch.enable_grad(), _OrdinaryTensors(), copies:
            yield
    finally:
        comfy.model_management.in_training = was_training

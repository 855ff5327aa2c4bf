"""Autograd through the host's models, although nodes run in inference mode."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise, product
from typing import Any

import comfy.model_management
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..steering.run import Codec

HALO = 4  # cells round a tile that are decoded with it


def _alias(tensor: Any) -> Any:
    """Runs for each argument of each operation, where torch's own tree_map is too slow."""
    if type(tensor) in (list, tuple):
        return type(tensor)(map(_alias, tensor))
    if not (isinstance(tensor, Tensor) and tensor.is_inference()):
        return tensor
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    try:
        return empty.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    except RuntimeError as error:  # packed weights claim a shape that their memory does not have
        raise ValueError(
            "Gradients cannot pass through packed weights such as GGUF. Remove the Paper settings node, or load the "
            "model in bf16."
        ) from error


class _OrdinaryTensors(TorchFunctionMode):
    """Autograd refuses to save inference tensors, so each is passed as an ordinary one on the same memory."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_alias(args), **{key: _alias(value) for key, value in (kwargs or {}).items()})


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


def linearised(decode: Callable[[Tensor], Tensor], latent: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    with gradients():
        leaf = latent.clone().requires_grad_()
        picture = decode(leaf)

    def pull_back(gradient: Tensor) -> Tensor:
        with gradients():
            return torch.autograd.grad(picture, leaf, gradient.clone(), retain_graph=True)[0]

    return picture.detach(), pull_back


def pull_back_in_tiles(codec: Codec, latent: Tensor, side: int, gradient: Tensor) -> Tensor:
    """Decodes again in tiles of `side` cells, and only where the gradient is: for a face, a crop."""
    total, cell = torch.zeros_like(latent), codec.cell
    touched = codec.cells(gradient.abs().sum(1, keepdim=True)).cpu()[:, 0] > 0
    gradient = F.pad(gradient, (0, -codec.size[1] % cell, 0, -codec.size[0] % cell))
    for item, cells in enumerate(touched):
        for (top, bottom), (left, right) in product(*(_spans(cells.any(axis), side - 2 * HALO) for axis in (1, 0))):
            above, before = min(HALO, top), min(HALO, left)
            place = item, None, slice(None), slice(top - above, bottom + HALO), slice(left - before, right + HALO)
            part = codec.for_part(torch.Size(cell * length for length in latent[place].shape[-2:]))
            own = gradient[item, None, :, cell * top : cell * bottom, cell * left : cell * right]
            rest = part.size[0] - cell * above - own.shape[2], part.size[1] - cell * before - own.shape[3]
            total[place] += linearised(part.decode, latent[place])[1](
                F.pad(own, (cell * before, rest[1], cell * above, rest[0]))
            )
    return total


def _spans(touched: Tensor, longest: int) -> list[tuple[int, int]]:
    places = touched.nonzero().flatten().tolist()
    if not places:
        return []
    count = math.ceil((places[-1] + 1 - places[0]) / longest)
    return list(pairwise(torch.linspace(places[0], places[-1] + 1, count + 1).round().long().tolist()))

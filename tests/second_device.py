"""A stand-in for a GPU. Tensors stay on the CPU, but their memory is marked. It notes where the two kinds are mixed,
and what NVIDIA's or Apple's GPUs would refuse."""

import traceback

import torch
from torch.overrides import TorchFunctionMode

from helpers import ROOT

DEVICE = torch.device("cpu", 1)
# What CUDA allows across devices, or uses for its shape alone.
MAY_MIX = {"copy_", "__setitem__", "expand_as", "view_as", "reshape_as", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_it(tensor):
    return getattr(tensor.untyped_storage(), "marked", False)


def _leaves(values):
    """Torch's own tree_leaves would take most of the tests' time."""
    found = []
    for value in values:
        found += _leaves(value) if isinstance(value, tuple | list) else [value]
    return found


def _is_refused(name, args, kwargs, result):
    """By MPS, but for CUDA's limit on shrinking."""
    if result.dtype in (torch.float64, torch.complex128):
        return True
    given = [*(each for each in args if isinstance(each, str)), kwargs.get("mode")]
    if name == "grid_sample":
        return result.requires_grad or "bicubic" in given
    if name == "repeat":
        return result.is_complex()
    if name == "adaptive_avg_pool2d" or (name == "interpolate" and "area" in given):
        return any(a % b and b % a for a, b in zip(args[0].shape[2:], result.shape[2:], strict=True))
    if name == "interpolate" and kwargs.get("antialias"):
        return result.requires_grad or any(a > 90 * b for a, b in zip(args[0].shape, result.shape, strict=True))
    return False


class SecondDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.faults = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if function == torch.Tensor.device.__get__ and is_on_it(args[0]):
            return DEVICE
        result, leaves = function(*args, **kwargs), _leaves([*args, *kwargs.values()])
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        if name in ("to", "cpu", "type_as"):
            return self._moved(result, name, leaves)
        if name == "__getitem__" and is_on_it(args[0]):
            tensors = tensors[:1]  # indices may be on the CPU
        marked = any(map(is_on_it, tensors))
        mixes = marked and any(each.ndim and not is_on_it(each) for each in tensors)
        if (mixes and name not in MAY_MIX and name != "set_") or (marked and name in ("numpy", "__array__")):
            self._note(name)
        if kwargs.get("device") is not None:
            marked = torch.device(kwargs["device"]) == DEVICE
        if marked and isinstance(result, torch.Tensor) and _is_refused(name, args, kwargs, result):
            self._note(name, ROOT)  # the host knows what its own device lacks
        old = [each.untyped_storage() for each in tensors]
        for each in _leaves([result]) if marked else ():
            if isinstance(each, torch.Tensor) and not any(each.untyped_storage() is storage for storage in old):
                each.untyped_storage().marked = True
        return result

    def _note(self, name, under=""):
        places = [frame for frame in traceback.extract_stack()[:-1] if "site-packages" not in frame.filename]
        places = [frame for frame in places if frame.name != "__torch_function__"]
        if places[-1].filename.startswith(str(under)):
            self.faults.add(f"{name} at {places[-1].filename}:{places[-1].lineno}")

    @staticmethod
    def _moved(result, name, leaves):
        source, *rest = leaves
        places = [is_on_it(each) for each in rest if isinstance(each, torch.Tensor)]
        places += [torch.device(each) == DEVICE for each in rest if isinstance(each, str | torch.device)]
        wanted = name != "cpu" and [*places, is_on_it(source)][0]
        if wanted != is_on_it(source) and result.untyped_storage() is source.untyped_storage():
            result = result.clone()
        result.untyped_storage().marked = wanted
        return result

"""Loads the file that `--judge` names. Its weights may be in torch's first format, which torch itself now reads only
in a way that can run code."""

import pickle
import runpy
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

ALLOWED = {
    "collections.OrderedDict": OrderedDict,
    "torch.FloatStorage": torch.float32,
    "torch.LongStorage": torch.int64,
    "torch._utils._rebuild_tensor_v2": lambda *layout: layout[:4],
}
_load = torch.load


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return ALLOWED[f"{module}.{name}"]

    def persistent_load(self, storage: Any) -> Any:
        return storage[1:3]  # its type and its key


def _weights(path: Path, *_: Any, **__: Any) -> dict[str, Tensor]:
    """That format is five pickles, and then each storage after its length."""
    if zipfile.is_zipfile(path):
        return _load(path, "cpu", weights_only=True)
    with path.open("rb") as file:
        layouts, keys = [_DataOnly(file).load() for _ in range(5)][3:]
        kinds, storages = {key: kind for (kind, key), *_ in layouts.values()}, {}
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * kinds[key].itemsize
            storages[key] = torch.frombuffer(bytearray(file.read(size)), dtype=kinds[key])
    return {
        name: storages[key].as_strided(shape, strides, start)
        for name, ((_, key), start, shape, strides) in layouts.items()
    }


def load(path: Path) -> Callable[[Tensor, Tensor], float]:
    """The likeness of the faces in two pictures."""
    likeness = runpy.run_path(str(path))["likeness"]
    return mock.patch("torch.load", _weights)(lambda first, second: float(likeness(first, second)))

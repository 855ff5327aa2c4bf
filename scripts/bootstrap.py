"""Imports the pack the way ComfyUI does, so that tests, benchmarks and training need no server.

    python scripts/bootstrap.py MODULE [ARGUMENTS]

runs one of the pack's modules against the host that COMFYUI_PATH names.
"""

import atexit
import importlib
import importlib.util
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent


def load_pack(name: str, folder: Path) -> ModuleType:
    """Imports a folder under `name`, whatever the folder is called."""
    spec = importlib.util.spec_from_file_location(
        name, folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def start(cpu: bool) -> None:
    """Makes the host importable, and the pack as `flowchef`."""
    # With the pack's root on the path, our `nodes` would hide the host's.
    sys.path[:] = [os.environ["COMFYUI_PATH"], *(entry for entry in sys.path if Path(entry).resolve() != ROOT)]
    options = importlib.import_module("comfy.cli_args").args
    options.cpu, options.base_directory = cpu, tempfile.mkdtemp(prefix="flowchef-")  # the host makes folders on import
    atexit.register(shutil.rmtree, options.base_directory)
    load_pack("flowchef", ROOT)


if __name__ == "__main__":
    import torch

    start(cpu=not torch.accelerator.is_available())
    del sys.argv[0]
    runpy.run_module(f"flowchef.{sys.argv[0]}", run_name="__main__")

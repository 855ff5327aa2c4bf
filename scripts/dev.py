"""Runs the demo, the tests, the benchmark or the demo model's training, installing what they need first."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from environment import CACHE, ROOT, find_host, prepare_python

SOURCE = ["benchmarks", "cost_functions", "demo", "host", "networks", "nodes", "scripts", "steering"]
MODULES = {"demo": "demo", "bench": "benchmarks", "train": "demo.training"}


def run(*command: str | Path, cwd: Path | None = None) -> None:
    process = subprocess.Popen(command, cwd=cwd)
    while process.returncode is None:
        with suppress(KeyboardInterrupt):  # the child gets Ctrl+C too, and must be left to clean up
            process.wait()
    if process.returncode:
        sys.exit(process.returncode)


def test(python: Path, pytest_arguments: list[str]) -> None:
    run(python, "-m", "ruff", "check", cwd=ROOT)
    run(python, "-m", "ruff", "format", "--check", cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        # mypy needs a package whose name is an identifier, which ComfyUI-FlowChef is not.
        for name in SOURCE:
            shutil.copytree(ROOT / name, Path(folder, "flowchef", name))
        shutil.copy(ROOT / "__init__.py", Path(folder, "flowchef"))
        options = ("--config-file", ROOT / "pyproject.toml", "--cache-dir", python.parent.parent / "mypy")
        run(python, "-m", "mypy", *options, "flowchef", cwd=Path(folder))
    pytest(python, "-m", "not browser", "--dist=loadfile", *pytest_arguments)


def pytest(python: Path, *arguments: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # the models are small, so processes gain more than threads do
    os.environ["MALLOC_MMAP_THRESHOLD_"] = os.environ["MALLOC_TRIM_THRESHOLD_"] = str(2**28)  # glibc then reuses memory
    run(python, "-m", "pytest", "--numprocesses=logical", "--maxprocesses=4", *arguments, cwd=ROOT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["test", "browser", *MODULES])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the command; try COMMAND --help")
    args = parser.parse_args()
    host = find_host()
    python = prepare_python(host)
    # Bytecode goes to the cache, so that nothing is written into a user's ComfyUI.
    os.environ.update(COMFYUI_PATH=str(host), PYTHONPYCACHEPREFIX=str(CACHE / "bytecode"), PYTHONUTF8="1")
    if args.command == "test":
        test(python, args.arguments)
    elif args.command == "browser":
        pytest(python, "-m", "browser", *args.arguments)
    else:
        run(python, ROOT / "scripts" / "bootstrap.py", MODULES[args.command], *args.arguments)


if __name__ == "__main__":
    main()

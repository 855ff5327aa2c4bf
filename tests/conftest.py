import runpy
from functools import cache
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parent.parent
runpy.run_path(ROOT / "scripts" / "bootstrap.py")["start"](cpu=not torch.accelerator.is_available())

import judging  # noqa: E402
from helpers import SHARED, Studio  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def demo():
    return Studio.load()


@pytest.fixture(scope="session")
def testbed():
    folder = SHARED / "testbed"
    if not folder.is_dir():
        pytest.skip("the test bed is not beside this checkout")
    return Studio.load("--pack", folder, "TestbedLoader", "TestbedPrompt", "--pictures", folder / "images")


@pytest.fixture(scope="session")
def encoders():
    judging.save_all(judging.folder())
    return cache(judging.load)

import gc
import os
import runpy
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parent.parent
HAS_GPU = torch.accelerator.is_available()
runpy.run_path(ROOT / "scripts" / "bootstrap.py")["start"](cpu=not HAS_GPU)

from comfy.cli_args import args  # noqa: E402

# A GPU is to compute as the CPU does. tests/test_weights.py has the other precisions.
args.force_fp32 = args.fp32_vae = args.deterministic = HAS_GPU
DEVICE = ["--force-fp32", "--fp32-vae", "--deterministic"] if HAS_GPU else ["--cpu"]
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"

import judging  # noqa: E402
from flowchef.demo.server import install, serve  # noqa: E402
from helpers import SHARED, Studio, example  # noqa: E402
from remote import Remote  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """The host may collect garbage at each load of a model. It need not go through what earlier modules left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def demo():
    return Studio.load()


def from_testbed(loader, *options):
    folder = SHARED / "testbed"
    if not folder.is_dir():
        pytest.skip("the test bed is not beside this checkout")
    return Studio.load("--pack", folder, loader, "TestbedPrompt", "--pictures", folder / "images", *options)


@pytest.fixture(scope="session")
def testbed():
    return from_testbed("TestbedLoader")


@pytest.fixture(scope="session")
@torch.inference_mode()
def reflowed():
    studio = from_testbed("TestbedSDReflowed", "--cfg", 1)
    studio.rig.vae.vae_dtype = torch.float32  # many CPUs are a hundred times slower in bf16
    studio.rig.vae.first_stage_model.float()
    return studio


@pytest.fixture(scope="session")
def encoders():
    judging.save_all(judging.folder())
    return cache(judging.load)


@pytest.fixture(scope="session")
def host(tmp_path_factory, encoders):
    """A real server with the pack, the demo model, the judging networks, tests/probe and the manual's pack."""
    base = tmp_path_factory.mktemp("a base földer")
    install(base)
    (base / "output").mkdir()
    shutil.copytree(ROOT / "tests" / "probe", base / "custom_nodes" / "probe")
    (base / "custom_nodes" / "symmetry").mkdir()
    (base / "custom_nodes" / "symmetry" / "__init__.py").write_text(example("extending.md"))
    shutil.copytree(judging.folder(), base / "models" / "flowchef")
    os.environ["FLOWCHEF_TESTS"] = str(ROOT / "tests")
    with serve(base, *DEVICE, "--preview-method", "latent2rgb") as server:
        yield Remote(server)

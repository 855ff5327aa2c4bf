"""A pack for the tests' server. It passes tensors in and out, builds small models, and fails on request."""

import gc
import itertools
import os
import runpy
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import comfy.model_management
import folder_paths
import psutil
import torch

NODE_CLASS_MAPPINGS = {}


def node(outputs, **inputs):
    def register(function):
        NODE_CLASS_MAPPINGS[function.__name__] = type(
            function.__name__,
            (),
            {
                "INPUT_TYPES": classmethod(lambda _: {"optional": {name: (kind,) for name, kind in inputs.items()}}),
                "RETURN_TYPES": tuple(outputs.split()),
                "OUTPUT_NODE": not outputs,
                "FUNCTION": "run",
                "run": staticmethod(function),
            },
        )
        return function

    return register


@cache
def _families():
    tests = Path(os.environ["FLOWCHEF_TESTS"])
    runpy.run_path(tests.parent / "scripts" / "bootstrap.py")["load_pack"]("flowchef", tests.parent)
    sys.path.append(str(tests))
    import families

    return families


@node("IMAGE MASK LATENT", file="STRING")
def Given(file):
    return (torch.load(Path(folder_paths.get_input_directory(), file), weights_only=True),) * 3


@node("", file="STRING", image="IMAGE", latent="LATENT", text="STRING")
def Keep(file, **values):
    torch.save(next(iter(values.values())), Path(folder_paths.get_output_directory(), file))
    return ()


@node("MODEL VAE CONDITIONING", name="STRING")
def Family(name):
    torch.manual_seed(0)
    rig = _families().build(_families().Studio.load(), name).rig
    return rig.model, rig.vae, rig.encode("face")


@node("MODEL CLIP VAE CLIP_VISION", name="STRING")
def Checkpoint(name):
    """A family with what stands in for its encoders of text and of pictures."""
    model, vae, prompt = Family(name)
    clip = SimpleNamespace(tokenize=lambda text: text, encode_from_tokens_scheduled=lambda _: prompt)
    return model, clip, vae, _families().VISION


@node("CONTROL_NET", model="MODEL")
def RandomControlNet(model):
    torch.manual_seed(0)
    return (_families().control_net(model),)


@node("FLOWCHEF_GUIDANCE", vae="VAE", fault="STRING", after="INT", guidance="FLOWCHEF_GUIDANCE")
def FailingGoal(vae, fault, after, guidance=None):
    calls = itertools.count()

    def loss(image):
        if next(calls) == after:
            if fault == "cancel":
                comfy.model_management.interrupt_current_processing()
            elif fault == "NaN":
                return (-1 - image).sqrt()
            else:
                raise (torch.OutOfMemoryError if fault == "memory" else ZeroDivisionError)(f"a {fault} fault")
        return image.mean()

    return ({"vae": vae, "loss": loss, "guidance": guidance, "iterations": 2},)


@node("STRING", turn="FLOAT")
def Memory(turn):
    """Bytes in live tensors, and in the whole process."""
    gc.collect()
    storages = [
        each.untyped_storage() for each in gc.get_objects() if type(each) is torch.Tensor and not each.is_nested
    ]
    held = sum({each.data_ptr(): each.nbytes() for each in storages}.values())
    return (f"{held} {psutil.Process().memory_info().rss}",)

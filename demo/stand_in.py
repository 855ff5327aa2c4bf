"""Nodes that put the demo model where a workflow has a production model."""

from typing import Any

import torch
from torch import Tensor

CLASSES = ["daisy", "dandelion", "rose", "sunflower", "tulip", "face"]
MODEL_FILE, VAE_FILE = "flowchef_demo.safetensors", "flowchef_demo_vae.safetensors"


def narrowed(vae: Any) -> Any:
    """The demo VAE without the zeros that pad its file to a TAESD. It gives the same pictures several times as fast."""
    network = vae.first_stage_model
    for name, module in [*network.named_modules()]:
        if hasattr(module, "fuse") and not module.conv[0].weight.any():
            network.set_submodule(name, module.fuse)  # a block of zeros leaves only its last ReLU
    for conv in (each for each in network.modules() if isinstance(each, torch.nn.Conv2d)):
        outputs, inputs = (int(conv.weight.transpose(0, axis).flatten(1).any(1).sum()) for axis in (0, 1))
        conv.weight.data = conv.weight[:outputs, :inputs].clone()
        if conv.bias is not None:
            conv.bias.data = conv.bias[:outputs].clone()
    return vae


class Words:
    """Stands in for a text encoder. The demo model knows six subjects, and takes the first that a prompt names."""

    def tokenize(self, text: str, **_: Any) -> str:
        text = text.lower()
        return min((name for name in CLASSES if name in text), key=text.index, default="")

    def encode_from_tokens_scheduled(self, subject: str) -> list[Any]:
        label = torch.tensor([[float(name == subject) for name in CLASSES]])
        return [[label[None], {"pooled_output": label}]]


class FlowChefDemoPrompt:
    RETURN_TYPES, FUNCTION, CATEGORY = ("CONDITIONING",), "encode", "FlowChef demo"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"subject": ([*CLASSES, ""],)}}

    def encode(self, subject: str) -> tuple[list[Any]]:
        return (Words().encode_from_tokens_scheduled(subject),)


class FlowChefDemoModel:
    """Like a checkpoint loader. Its model ignores nodes such as ModelSamplingAuraFlow, which rescale the timestep."""

    RETURN_TYPES, FUNCTION, CATEGORY = ("MODEL", "CLIP", "VAE"), "load", "FlowChef demo"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {}}

    def load(self) -> tuple[Any, Words, Any]:
        from nodes import UNETLoader, VAELoader  # slow to import, and only a server needs it

        (model,) = UNETLoader().load_unet(MODEL_FILE, "default")
        network = model.model.diffusion_model

        def denoise(_: object, call: dict[str, Any]) -> Tensor:
            x, sigma, most = call["input"], call["timestep"], 16 * network.pos_embed_max_size
            if 8 * max(x.shape[-2:]) > most:
                raise ValueError(f"The demo model takes at most {most} pixels a side, and works best at 128.")
            prompt = {"context": call["c"]["c_crossattn"], "y": call["c"].get("y")}
            return x - sigma.view(-1, 1, 1, 1) * network(x.to(network.dtype), 1000 * sigma, **prompt)

        model.set_model_unet_function_wrapper(denoise)
        return model, Words(), narrowed(VAELoader().load_vae(VAE_FILE)[0])

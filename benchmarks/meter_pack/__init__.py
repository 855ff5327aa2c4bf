"""A pack for the production suite's server: prompts without a text encoder, and the GPU's peak memory."""

from typing import Any

import torch


class RandomPrompt:
    RETURN_TYPES, FUNCTION = ("CONDITIONING",), "make"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"seed": ("INT",)}}

    def make(self, seed: int) -> tuple[list[Any]]:
        tokens = torch.randn(1, 256, 4096, generator=torch.Generator().manual_seed(seed))
        return ([[tokens, {"pooled_output": tokens[:, 0, :768]}]],)


class PeakMemory:
    """The most bytes in torch's own tensors since it last ran."""

    RETURN_TYPES, FUNCTION, OUTPUT_NODE = (), "read", True

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"after": ("IMAGE",)}}

    def read(self, after: torch.Tensor) -> dict[str, Any]:
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return {"ui": {"peak": [peak]}}


NODE_CLASS_MAPPINGS = {"RandomPrompt": RandomPrompt, "PeakMemory": PeakMemory}

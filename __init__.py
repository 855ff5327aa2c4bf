"""FlowChef for ComfyUI: steers rectified-flow models with no training and no inversion."""

from typing import Any


async def comfy_entrypoint() -> Any:
    from .nodes import FlowChef  # here, so that steering/ and cost_functions/ can be imported without a host

    return FlowChef()

"""FlowChef for ComfyUI: steers flow and diffusion models with no training and no inversion."""

from typing import Any

from .host.contract import check_host

WEB_DIRECTORY = "./web"


async def comfy_entrypoint() -> Any:
    check_host()
    from .nodes import FlowChef  # here, so that steering/ and cost_functions/ can be imported without a host

    return FlowChef()

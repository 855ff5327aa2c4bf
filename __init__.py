"""FlowChef for ComfyUI: steers flow and diffusion models with no training and no inversion."""

import sys
from typing import Any

WEB_DIRECTORY = "./web"


async def comfy_entrypoint() -> Any:
    # The imports are here, so that steering/ and cost_functions/ can be imported without a host.
    if sys.version_info < (3, 14):  # noqa: UP036 - a host never reads requires-python
        raise RuntimeError("FlowChef is not loaded, because it needs Python 3.14 or newer.")
    from .host.contract import check_host

    check_host()
    from .host.templates import order_templates
    from .nodes import FlowChef

    order_templates()
    return FlowChef()

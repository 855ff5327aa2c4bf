"""One file per node. Saved workflows hold widget values by position, so new widgets go last."""

from comfy_api.latest import ComfyExtension, io

from .apply import FlowChefApply
from .decode import FlowChefDecode
from .degradation import DegradationLoss
from .paper_settings import FlowChefPaperSettings
from .sampler import FlowChefSampler


class FlowChef(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [DegradationLoss, FlowChefSampler, FlowChefApply, FlowChefPaperSettings, FlowChefDecode]

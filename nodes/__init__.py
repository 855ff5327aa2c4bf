"""One file per node. Saved workflows hold widget values by position, so new widgets go last."""

from comfy_api.latest import ComfyExtension, io

from .apply import FlowChefApply
from .decode import FlowChefDecode
from .degradation import DegradationLoss
from .masked_edit import MaskedEditGuidance
from .paper_settings import FlowChefPaperSettings
from .sampler import FlowChefSampler
from .source_hold import SourceHoldGuidance


class FlowChef(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            DegradationLoss,
            MaskedEditGuidance,
            SourceHoldGuidance,
            FlowChefSampler,
            FlowChefApply,
            FlowChefPaperSettings,
            FlowChefDecode,
        ]

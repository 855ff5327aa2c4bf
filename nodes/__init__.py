"""One file per node. Saved workflows hold widget values by position, so new widgets go last."""

from comfy_api.latest import ComfyExtension, io

from .apply import FlowChefApply
from .classifier import ClassifierGuidance
from .decode import FlowChefDecode
from .degradation import DegradationLoss
from .encoder_loader import FlowChefEncoderLoader
from .find_faces import FlowChefFindFaces
from .identity import AnchoredIDGuidance
from .masked_edit import MaskedEditGuidance
from .multiview import MultiviewGuidance
from .paper_model import FlowChefPaperModel
from .paper_settings import FlowChefPaperSettings
from .report import FlowChefReport
from .sampler import FlowChefSampler
from .segmentation import SegmentationGuidance
from .source_hold import SourceHoldGuidance
from .style import StyleGuidance

NODES: list[type[io.ComfyNode]] = [DegradationLoss, MaskedEditGuidance, SourceHoldGuidance, MultiviewGuidance]
NODES += [
    AnchoredIDGuidance,
    StyleGuidance,
    ClassifierGuidance,
    SegmentationGuidance,
    FlowChefFindFaces,
    FlowChefEncoderLoader,
]
NODES += [FlowChefSampler, FlowChefApply, FlowChefPaperModel, FlowChefPaperSettings, FlowChefDecode, FlowChefReport]


class FlowChef(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES

"""A face recogniser with the detector that finds its faces."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .onnx_graph import OnnxGraph
from .yunet import YuNet

SIDE = 112


class FaceRecogniser(nn.Module):
    KIND = "a face recogniser (SFace or ArcFace)"

    def __init__(self, graph: OnnxGraph, detector: YuNet) -> None:
        super().__init__()
        if graph.shape != [3, SIDE, SIDE]:
            raise ValueError(f"it takes inputs of {graph.shape}, where a face recogniser takes {[3, SIDE, SIDE]}")
        self.graph, self.detector = graph, detector
        # SFace, and ArcFace files from MXNet, begin by scaling 0 to 255 themselves. The others take -1 to 1.
        self.scales_itself = {"Sub", "Mul"} <= {node.operator for node in graph.nodes[:8]}
        if not all(part.isfinite().all() for part in self(torch.full((1, 3, SIDE, SIDE), 0.5))):
            raise ValueError("its weights give NaN")

    def forward(self, face: Tensor) -> tuple[Tensor, Tensor]:
        """For one aligned face: its embedding, and the coarse map of features that the embedding is a summary of."""
        values = self.graph(255 * face if self.scales_itself else 2 * face - 1)
        features = next(value for value in reversed(values.values()) if value.ndim == 4 and value.shape[-1] > 3)
        embedding, features = values[self.graph.exit].cpu(), F.avg_pool2d(features.cpu(), 2, 1)
        return F.normalize(embedding.flatten(1)), F.normalize(features.flatten(1))

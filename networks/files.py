"""Reads a network from a file or folder, and tells its kind from what is inside. Nothing that is read can run code."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from .dino import Dino, is_dino
from .face import FaceRecogniser
from .labeller import Classifier, Segmenter, read_json
from .onnx_graph import OnnxGraph
from .yunet import YuNet

DETECTOR = "yunet_final.pth"
SOURCES = (
    "Faces need face_recognition_sface_2021dec.onnx from https://github.com/opencv/opencv_zoo, or an ArcFace file, "
    f"and {DETECTOR} from https://github.com/kornia/data. Objects and styles need model.safetensors from "
    "https://huggingface.co/facebook/dinov2-small. A classifier or segmenter is a Hugging Face folder with "
    "config.json, preprocessor_config.json and model.safetensors."
)


def read_network(path: Path, detector: Path | None) -> nn.Module:
    try:
        return _read(path, detector).eval().requires_grad_(False)
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ValueError(f"{path.name} in {path.parent} cannot be used: {str(error)[:300]}. {SOURCES}") from error


def _read(path: Path, detector: Path | None) -> nn.Module:
    if path.is_dir():
        architecture = " ".join(read_json(path / "config.json").get("architectures") or ["TimmForImageClassification"])
        if "ForImageClassification" in architecture:
            return Classifier(path)
        if "ForSemanticSegmentation" in architecture:
            return Segmenter(path)
        path = path / "model.safetensors"
    if path.suffix.lower() == ".onnx":
        graph = OnnxGraph(path)
        if detector is None:
            raise ValueError(f"the face detector {DETECTOR} is not beside it")
        return FaceRecogniser(graph, _read_detector(detector))
    if not is_dino(weights := load_file(path)):
        raise ValueError("it holds none of the networks that FlowChef reads")
    return Dino(weights)


def _read_detector(path: Path) -> YuNet:
    try:
        detector = YuNet(torch.load(path, "cpu", weights_only=True))
        detector(torch.zeros(1, 3, 64, 64))
    except Exception as error:
        raise ValueError(f"the face detector {path} is damaged") from error
    return detector

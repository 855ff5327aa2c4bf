"""Reads a network from a file or folder, and tells its kind from what is inside. Nothing that is read can run code."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn

from .catalogue import DETECTOR
from .dino import Dino, is_dino
from .face import FaceRecogniser
from .labeller import Classifier, Segmenter, read_json
from .onnx_graph import OnnxGraph
from .yunet import YuNet

SOURCES = (
    "The loader can download SFace for faces, dinov2-small for objects and styles, and resnet-50 for classes: pick "
    "one, and switch on download. Any other classifier or segmenter is a folder from https://huggingface.co with "
    "config.json, preprocessor_config.json and model.safetensors."
)


def read_network(path: Path, detector: Path | None) -> nn.Module:
    try:
        return _read(path, detector).eval().requires_grad_(False)
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ValueError(f"{path.name} in {path.parent} cannot be used: {str(error)[:300]}. {SOURCES}") from error


def kind_of(path: Path) -> type[nn.Module] | None:
    """Without reading any weights."""
    if path.suffix.lower() == ".onnx":
        return FaceRecogniser
    with suppress(OSError, ValueError, AttributeError, TypeError, SafetensorError):
        if path.is_dir():
            names = " ".join(read_json(path / "config.json").get("architectures") or ["TimmForImageClassification"])
            if "ForImageClassification" in names or "ForSemanticSegmentation" in names:
                return Classifier if "ForImageClassification" in names else Segmenter
        with safe_open(_weights(path), "pt") as file:
            return Dino if is_dino(file.keys()) else None
    return None


def _weights(path: Path) -> Path:
    return path / "model.safetensors" if path.is_dir() else path


def _read(path: Path, detector: Path | None) -> nn.Module:
    if (kind := kind_of(path)) is None:
        raise ValueError("it is damaged, or holds none of the networks that FlowChef reads")
    if kind is not FaceRecogniser:
        return kind(load_file(_weights(path)) if kind is Dino else path)
    graph = OnnxGraph(path)
    if detector is None:
        raise ValueError(f"the face detector {DETECTOR} is not beside it")
    return FaceRecogniser(graph, _read_detector(detector))


def _read_detector(path: Path) -> YuNet:
    try:
        detector = YuNet(torch.load(path, "cpu", weights_only=True))
        detector(torch.zeros(1, 3, 64, 64))
    except Exception as error:
        raise ValueError(f"the face detector {path} is damaged") from error
    return detector

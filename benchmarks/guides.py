"""The networks that steer in the benchmark. The classifier and the segmenter are heads fitted on ResNet-18."""

import json
import random
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from torch import Tensor
from transformers import AutoModelForImageClassification, ResNetBackbone, UperNetConfig, UperNetForSemanticSegmentation

from ..demo import SIZE
from ..host.encoders import Encoder, hosted
from ..networks.catalogue import DETECTOR
from ..networks.files import read_network
from .judges import FlowerProbe, labels_of, prepared

BACKBONE = "microsoft/resnet-18"


def load(path: Path) -> Encoder:
    return Encoder(path.name, hosted(read_network(path, path.with_name(DETECTOR))))


def download(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))


def _save(model: Any, folder: Path) -> Encoder:
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": SIZE}))
    return load(folder)


def fit_classifier(examples: dict[str, Tensor], folder: Path) -> Encoder:
    labels = labels_of(examples)
    model = AutoModelForImageClassification.from_pretrained(
        BACKBONE, id2label=dict(enumerate(examples)), ignore_mismatched_sizes=True, use_safetensors=True
    )
    features = torch.cat([model.resnet(prepared(each, SIZE)).pooler_output for each in examples.values()])
    optimiser = torch.optim.AdamW(model.classifier.parameters(), 3e-3, weight_decay=1.0)
    with torch.enable_grad():
        for _ in range(400):
            optimiser.zero_grad()
            F.cross_entropy(model.classifier(features), labels).backward()
            optimiser.step()
    return _save(model, folder)


def fit_segmenter(probe: FlowerProbe, folder: Path) -> Encoder:
    """Flower or background, from the probe's model-labelled shapes. Pictures are rolled, since flowers are central."""
    backbone: Any = ResNetBackbone.from_pretrained(
        BACKBONE, out_features=["stage2", "stage3", "stage4"], use_safetensors=True
    )
    config = UperNetConfig(backbone_config=backbone.config, hidden_size=24, pool_scales=[1], use_auxiliary_head=False)
    config.id2label = {0: "background", 1: "flower"}
    model: Any = UperNetForSemanticSegmentation(config)
    model.backbone.load_state_dict(backbone.state_dict())
    dice, batches = random.Random(0), []
    pictures, shapes = torch.cat(list(probe.examples.values())), F.interpolate(probe.shapes, SIZE, mode="bilinear")
    for chosen in torch.randperm(len(pictures), generator=torch.Generator().manual_seed(0)).split(10):
        shift = dice.randint(-40, 40), dice.randint(-40, 40)
        features = backbone(prepared(pictures[chosen].roll(shift, (2, 3)), SIZE)).feature_maps
        batches.append((features, F.adaptive_avg_pool2d(shapes[chosen].roll(shift, (2, 3)), features[0].shape[-1])))
    optimiser = torch.optim.AdamW(model.decode_head.parameters(), 2e-3)
    with torch.enable_grad():
        for features, shape in 8 * batches:
            optimiser.zero_grad()
            F.cross_entropy(model.decode_head(features), torch.cat([1 - shape, shape], 1)).backward()
            optimiser.step()
    return _save(model, folder)

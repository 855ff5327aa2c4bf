"""Small judging networks with random weights, saved as their makers save them and read by the loader node."""

import json
import shutil
from pathlib import Path

import comfy.clip_vision
import folder_paths
import pytest
import torch
import transformers

import onnx_files
from flowchef.nodes import FlowChefEncoderLoader
from helpers import SHARED, randomised

WEIGHTS = SHARED / "data" / "weights"
SFACE, YUNET = WEIGHTS / "face_recognition_sface_2021dec_int8bq.onnx", WEIGHTS / "yunet_final.pth"
LABELS = {0: "tabby, tabby cat", 1: "Egyptian cat", 2: "daisy", 3: "golden_retriever", 4: "sky"}
needs_faces = pytest.mark.skipif(not SFACE.exists(), reason="SFace and YuNet are not beside this checkout")


def folder():
    path = Path(folder_paths.get_folder_paths("flowchef")[0])
    path.mkdir(parents=True, exist_ok=True)
    return path


@torch.inference_mode()
def load(name):
    return FlowChefEncoderLoader.execute(name)[0]


def dino(**options):
    config = {"hidden_size": 64, "num_attention_heads": 1, "num_hidden_layers": 2, "patch_size": 14, "image_size": 70}
    return transformers.Dinov2Model(transformers.Dinov2Config(**config | options)).eval()


def save_all(root):
    """DINOv2, a classifier and a segmenter, each in a folder of that name. The face files too, if they are here."""
    torch.manual_seed(0)
    vit = {"hidden_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1, "intermediate_size": 32}
    segformer = {"num_encoder_blocks": 1, "depths": [1], "hidden_sizes": [16], "decoder_hidden_size": 16}
    models = {
        "dino": dino(),
        "classifier": transformers.ViTForImageClassification(
            transformers.ViTConfig(image_size=64, id2label=LABELS, initializer_range=0.1, **vit)
        ),
        "segmenter": transformers.SegformerForSemanticSegmentation(
            transformers.SegformerConfig(id2label=LABELS, initializer_range=0.2, **segformer)
        ),
    }
    for name, model in models.items():
        model.save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text(json.dumps({"size": {"height": 64, "width": 64}}))
    onnx_files.arcface(root / "arcface.onnx")
    for file in (SFACE, YUNET) if SFACE.exists() else ():
        shutil.copyfile(file, root / file.name)


def clip_vision(tmp_path):
    """The host's own CLIP_VISION class."""
    config = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "num_hidden_layers": 4}
    config |= {"hidden_act": "quick_gelu", "model_type": "clip_vision_model", "projection_dim": 8}
    (tmp_path / "clip.json").write_text(json.dumps(config | {"image_size": 56, "patch_size": 14, "num_channels": 3}))
    model = comfy.clip_vision.ClipVisionModel(str(tmp_path / "clip.json"))
    model.load_sd(randomised(model.model))
    return model

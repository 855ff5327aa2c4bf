"""Hugging Face classifiers and segmenters."""

import difflib
import json
import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision.transforms.functional import normalize

from .dino import IMAGENET


class Labeller(nn.Module):
    KIND: str
    AUTO_CLASS: str

    def __init__(self, folder: Path) -> None:
        import transformers  # slow to import

        super().__init__()
        self.model, report = getattr(transformers, self.AUTO_CLASS).from_pretrained(
            folder, local_files_only=True, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"its weights lack {missing[0]}")
        self.model.float()
        self.labels: list[str] = [self.model.config.id2label[index] for index in range(self.model.config.num_labels)]
        settings = read_json(folder / "preprocessor_config.json")
        self.range = settings.get("image_mean", IMAGENET[0]), settings.get("image_std", IMAGENET[1])
        self.range = self.range if settings.get("do_normalize", True) else ([0.0] * 3, [1.0] * 3)
        size = settings["crop_size"] if settings.get("do_center_crop") else settings.get("size", 224)
        self.side: int = min(size.values()) if isinstance(size, dict) else size
        self.is_bgr = bool(settings.get("do_flip_channel_order"))

    def forward(self, picture: Tensor) -> Tensor:
        """Logits, for a square picture of `side` pixels."""
        pixels = normalize(picture.flip(1) if self.is_bgr else picture, *self.range)
        return self.model(pixel_values=pixels.to(self.model.device)).logits.cpu()

    def find(self, text: str) -> list[int]:
        """The classes that a text names: one label, or several names with commas between them."""
        index: dict[str, list[int]] = {}
        for place, label in enumerate(self.labels):
            for name in dict.fromkeys(map(_plain, [label, *label.split(",")])):
                index.setdefault(name, []).append(place)
        names = (
            [_plain(text)]
            if _plain(text) in index
            else [_plain(name) for name in re.split("[,;\n]", text) if _plain(name)]
        )
        for name in (name for name in names or [""] if name not in index):
            near = [each for each in index if name in each.split()] + difflib.get_close_matches(name[:99], index, 5, 0)
            nearest = ", ".join(list(dict.fromkeys(each for each in near if "," not in each))[:8])
            raise ValueError(f'This network has no class "{name[:99]}". The nearest are: {nearest}.')
        return sorted({place for name in names for place in index[name]})


class Classifier(Labeller):
    KIND, AUTO_CLASS = "an image classifier", "AutoModelForImageClassification"


class Segmenter(Labeller):
    KIND, AUTO_CLASS = "a semantic segmentation network", "AutoModelForSemanticSegmentation"


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("\ufeff", "").split())

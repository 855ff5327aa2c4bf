"""DINOv2 of any size, from weights in Hugging Face's layout."""

import math
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torchvision.transforms.functional import normalize

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PATCH, SIDE = 14, 224
EARLY = 1 / 4  # of the blocks: these know texture and colour, and little of what a thing is


def is_dino(names: Iterable[str]) -> bool:
    return {"embeddings.cls_token", "encoder.layer.0.layer_scale1.lambda1"} <= set(names)


def _build(weights: dict[str, Tensor], layers: int) -> Any:
    from transformers import Dinov2Config, Dinov2Model  # slow to import

    _, places, width = weights["embeddings.position_embeddings"].shape
    config = Dinov2Config(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        image_size=PATCH * math.isqrt(places),
        patch_size=PATCH,
        use_swiglu_ffn="encoder.layer.0.mlp.weights_in.weight" in weights,
    )
    used = {
        key: value.float() for key, value in weights.items() if ".layer." not in key or int(key.split(".")[2]) < layers
    }
    loaded: Any = Dinov2Model.from_pretrained(None, config=config, state_dict=used, output_loading_info=True)
    model, report = loaded
    if wrong := [*report["missing_keys"], *report["unexpected_keys"]]:
        raise ValueError(f"it is not plain DINOv2 ({wrong[0]} does not fit)")
    return model


class Dino(nn.Module):
    KIND = "DINOv2"

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        layers = sum(key.endswith("layer_scale1.lambda1") for key in weights)
        self.whole, self.start = _build(weights, layers), _build(weights, math.ceil(EARLY * layers))

    @staticmethod
    def side(pixels: float) -> int:
        """The side to show it a square of that many pixels at. Enlarging one would add only cost."""
        return min(SIDE, max(SIDE // 2, PATCH * round(pixels / PATCH)))

    def forward(self, picture: Tensor) -> Tensor:
        """The class token, then the patch tokens."""
        return self.whole(normalize(picture, *IMAGENET).to(self.whole.device)).last_hidden_state.cpu()

    def textures(self, picture: Tensor) -> Tensor:
        """Patch tokens of an early block."""
        pixels = normalize(picture, *IMAGENET).to(self.start.device)
        return self.start(pixels, output_hidden_states=True).hidden_states[-1][:, 1:].cpu()

"""The model, VAE, prompts and pictures under test, loaded by the host's own loaders."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import comfy.sd
import comfy.utils
from comfy.model_patcher import ModelPatcher
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from .. import demo
from ..scripts.bootstrap import load_pack


@dataclass(frozen=True)
class Picture:
    name: str
    prompt: str
    pixels: Tensor


@dataclass(frozen=True)
class Rig:
    name: str
    model: ModelPatcher
    vae: comfy.sd.VAE
    encode: Callable[[str], list[Any]]
    cfg: float
    report: Sequence[Picture]
    tuning: Sequence[Picture]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run on (default: the demo model)")
    group.add_argument("--model", type=Path, default=demo.MODEL, help="a diffusion model file")
    group.add_argument("--vae", type=Path, default=demo.VAE)
    group.add_argument("--clip", type=Path, nargs="+", help="the model's text encoder files")
    group.add_argument("--clip-type", default="flux", help="as in the host's CLIP loaders")
    group.add_argument(
        "--pack",
        nargs=3,
        metavar=("FOLDER", "LOADER", "PROMPT"),
        help="or two nodes of a pack: () to MODEL and VAE, text to CONDITIONING",
    )
    group.add_argument(
        "--pictures", type=Path, default=demo.PICTURES, help="prompt: NAME.txt, else the name up to its last _"
    )
    group.add_argument(
        "--size", type=int, default=demo.SIZE, help="the side that pictures are cut to, a multiple of 16"
    )
    group.add_argument("--cfg", type=float, default=1.5)


def call(node: type, *args: Any, **kwargs: Any) -> Any:
    instance = node()
    return getattr(instance, instance.FUNCTION)(*args, **kwargs)


def load(args: argparse.Namespace) -> Rig:
    prompt_node: type = demo.FlowChefDemoPrompt
    if args.pack:
        folder = Path(args.pack[0]).resolve()
        nodes = load_pack("model_pack", folder).NODE_CLASS_MAPPINGS
        name, (model, vae), prompt_node = args.pack[1], call(nodes[args.pack[1]]), nodes[args.pack[2]]
    else:
        name, model = args.model.stem, comfy.sd.load_diffusion_model(str(args.model))
        vae = comfy.sd.VAE(sd=comfy.utils.load_torch_file(str(args.vae), safe_load=True))
    clip = args.clip and comfy.sd.load_clip(
        list(map(str, args.clip)), clip_type=comfy.sd.CLIPType[args.clip_type.upper()]
    )

    @cache
    def encode(text: str) -> list[Any]:
        return clip.encode_from_tokens_scheduled(clip.tokenize(text)) if clip else call(prompt_node, text)[0]

    return Rig(name, model, vae, encode, args.cfg, *_split(args.pictures, args.size))


def _subject(path: Path) -> str:
    return path.stem.rpartition("_")[0]


def _split(folder: Path, size: int) -> tuple[list[Picture], list[Picture]]:
    """The last third of each subject's pictures is for tuning, and is never reported on."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".png", ".jpg", ".jpeg", ".webp"))
    report, tuning = [], []
    for _, group in groupby(paths, _subject):
        pictures = [_read(path, size) for path in group]
        cut = max(1, 2 * len(pictures) // 3)
        report += pictures[:cut]
        tuning += pictures[cut:]
    if not tuning:
        raise SystemExit(f"{folder} needs at least two pictures of one subject, such as photo_1.png and photo_2.png.")
    return report, tuning


def _read(path: Path, size: int) -> Picture:
    caption = path.with_suffix(".txt")
    prompt = caption.read_text(encoding="utf-8-sig").strip() if caption.exists() else _subject(path)
    return Picture(path.stem, prompt, to_pixels(Image.open(path), size))


def to_pixels(photo: Image.Image, size: int) -> Tensor:
    square = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (size, size), Image.Resampling.LANCZOS)
    return pil_to_tensor(square)[None] / 255


def spread[Item](pictures: Sequence[Item], count: int) -> list[Item]:
    """`count` pictures from all over the list."""
    count = min(count, len(pictures))
    return [pictures[(2 * place + 1) * len(pictures) // (2 * count)] for place in range(count)]

"""Makes the training pictures, and the held-out ones in demo/pictures, from the archives that demo/README.md names."""

import io
import random
import zipfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from kornia.contrib import FaceDetector
from kornia.geometry.transform import get_tps_transform, warp_image_tps
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from .. import CLASSES, PICTURES, SIZE

FACE_POINTS = torch.tensor([49 + 58j, 79 + 58j, 64 + 75j, 51.5 + 91j, 76.5 + 91j]) * SIZE / 128
PER_CLASS = 2400
HELD_OUT = {"flower": 3, "face": 5}


def read(archive: Path, folder: str = "") -> dict[str, Tensor]:
    with zipfile.ZipFile(archive) as files:
        names = sorted(name for name in files.namelist() if name.startswith(folder) and name.endswith(".jpg"))
        photos = (Image.open(io.BytesIO(files.read(name))).convert("RGB") for name in names)
        return {name: v2.functional.pil_to_tensor(photo) / 255 for name, photo in zip(names, photos, strict=True)}


def square(photo: Tensor, size: int) -> Tensor:
    return v2.functional.center_crop(v2.functional.resize(photo, [size]), [size])


def close_up(photo: Tensor) -> float:
    """High for one big flower in the middle, which a small model can learn; low for a field of them."""
    small = square(photo, 16)
    middle = small[:, 4:12, 4:12].mean((1, 2))
    rim = (4 * small.mean((1, 2)) - middle) / 3
    return float((middle - rim).norm())


def landmarks(detector: FaceDetector, portrait: Tensor) -> Tensor:
    (faces,) = detector(portrait[None] * 255)
    return torch.view_as_complex(faces[faces[:, 14].argmax(), 4:14].reshape(5, 2).clone())


def align(portrait: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The face at twice SIZE with its landmarks near FACE_POINTS, and those landmarks in [-1, 1]."""
    template = 2 * (FACE_POINTS - FACE_POINTS.mean())
    turn = (template.conj() * (points - points.mean())).sum() / template.abs().square().sum()
    plane = torch.complex(*torch.meshgrid([torch.arange(2.0 * SIZE)] * 2, indexing="xy"))
    grid = torch.view_as_real(turn * (plane - 2 * FACE_POINTS.mean()) + points.mean()) * 2 / portrait.shape[-1] - 1
    face = F.grid_sample(portrait[None], grid[None], "bicubic", "reflection", align_corners=False)[0]
    return face.clamp(0, 1), torch.view_as_real((points - points.mean()) / turn + 2 * FACE_POINTS.mean()) / SIZE - 1


def morph(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    """The first portrait, with some of the second's features warped and blended into its face."""
    corners = torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])
    target, source = (torch.cat([points, corners])[None] for _, points in (first, second))
    kernel, affine = get_tps_transform(target, source)
    warped = warp_image_tps(second[0][None], source, kernel, affine, align_corners=True)[0]
    y, x = torch.meshgrid([torch.linspace(-1, 1, 2 * SIZE)] * 2, indexing="ij")
    inside = (4 - 4 * torch.hypot(x / 0.48, (y - 0.15) / 0.58)).clamp(0, 1)
    tint = ((first[0] - warped) * inside).sum((1, 2), keepdim=True) / inside.sum()
    return first[0].lerp(warped + tint, inside * random.random()).clamp(0, 1)


def hold_out(name: str, photos: dict[str, Tensor], count: int) -> Iterator[str]:
    for index, source in enumerate(random.sample(sorted(photos), count)):
        v2.functional.to_pil_image(square(photos.pop(source), SIZE)).save(PICTURES / f"{name}_{index:02}.png")
        yield f"{name}_{index:02}.png {source}"


def flowers(archive: Path, name: str) -> list[Tensor]:
    photos = read(archive, name)
    photos = {key: photos[key] for key in sorted(photos, key=lambda key: -close_up(photos[key]))[: len(photos) // 2]}
    print(*hold_out(name, photos, HELD_OUT["flower"]), sep="\n")
    vary = v2.Compose([v2.RandomResizedCrop(SIZE, (0.75, 1), (0.9, 1.1)), v2.RandomHorizontalFlip()])
    squares = [square(photo, 160) for photo in photos.values()]
    return [vary(squares[i % len(squares)]).rot90(random.choice([0, 0, 1, 3]), (1, 2)) for i in range(PER_CLASS)]


def faces(archive: Path, detector_weights: Path) -> list[Tensor]:
    weights = torch.load(detector_weights, "cpu", weights_only=True)
    with mock.patch("kornia.models.yunet.model.load_state_dict_from_url", return_value=weights):
        detector = FaceDetector().eval()
    aligned = {name: align(photo, landmarks(detector, photo)) for name, photo in read(archive).items()}
    kept = {name: face for name, (face, _) in aligned.items()}
    print(*hold_out("face", kept, HELD_OUT["face"]), sep="\n")
    pool = [aligned[name] for name in kept]
    crop = v2.RandomResizedCrop(SIZE, (0.85, 1), (0.95, 1.05))
    vary = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.ColorJitter(0.15, 0.15, 0.15)])
    return [vary(morph(*random.sample(pool, 2))) for _ in range(PER_CLASS)]


@torch.no_grad()
def main(flower_archive: Path, portrait_archive: Path, detector: Path, work: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    classes = (
        faces(portrait_archive, detector) if name == "face" else flowers(flower_archive, name) for name in CLASSES
    )
    torch.save(torch.stack([(torch.stack(each) * 255).round().byte() for each in classes]), work / "pictures.pt")

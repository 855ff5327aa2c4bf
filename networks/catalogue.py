"""The networks that can be downloaded. Each file is pinned by its hash."""

import hashlib
import tempfile
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

DETECTOR = "yunet_final.pth"


class Source(NamedTuple):
    url: str
    sha256: str
    size: int


def _sface(name: str, sha256: str, size: int) -> dict[str, dict[str, Source]]:
    zoo = "https://media.githubusercontent.com/media/opencv/opencv_zoo/main/models/face_recognition_sface"
    return {name: {name: Source(f"{zoo}/{name}", sha256, size)}}


def _hub(model: str, revision: str, files: Mapping[str, tuple[str, int]]) -> dict[str, dict[str, Source]]:
    folder, url = model.partition("/")[2], f"https://huggingface.co/{model}/resolve/{revision}"
    return {folder: {f"{folder}/{name}": Source(f"{url}/{name}", *pin) for name, pin in files.items()}}


YUNET = Source(
    f"https://github.com/kornia/data/raw/main/{DETECTOR}",
    "ee0a3035c5cbfc9484a31332223c9fd9c0ddcdb7c46b6a19e558ed393b6f2c67",
    405729,
)
# For each name, its files. A folder's config.json comes last, since that is what makes it count as installed.
CATALOGUE = {
    **_sface(
        "face_recognition_sface_2021dec_int8bq.onnx",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
        10667852,
    ),
    **_sface(
        "face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        38696353,
    ),
    **_hub(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        {
            "model.safetensors": ("ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1", 88249960),
            "config.json": ("1809f83e3bdb1609a501a610ad4a742f4fd8ae44d72ca4aa0df52d1f2ac8628d", 547),
        },
    ),
    **_hub(
        "microsoft/resnet-50",
        "34c2154c194f829b11125337b98c8f5f9965ff19",
        {
            "model.safetensors": ("9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e", 102482854),
            "preprocessor_config.json": ("fd575b890da5a949493e1d1e7a70bfcb9e4b99fe444004d2dbfa253add254741", 266),
            "config.json": ("a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e", 69556),
        },
    ),
}


def download(source: Source, path: Path, advance: Callable[[int], None]) -> None:
    """The file appears whole and checked, or not at all. `advance` is told of each piece's bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    advice = f"Run it again, or save that file yourself as {path}."
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        part, digest = Path(folder, "part"), hashlib.sha256()
        try:
            with urllib.request.urlopen(source.url, timeout=30) as response, part.open("wb") as file:
                while file.tell() <= source.size and (piece := response.read(2**18)):
                    digest.update(piece)
                    advance(file.write(piece))
        except (OSError, HTTPException) as error:
            raise ValueError(f"{source.url} could not be downloaded ({error}). {advice}") from error
        if digest.hexdigest() != source.sha256:
            raise ValueError(f"{source.url} came cut short or changed, and was not kept. {advice}")
        part.replace(path)

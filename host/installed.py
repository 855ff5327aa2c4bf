"""The files of judging networks in the host's folders."""

from contextlib import suppress
from pathlib import Path

import comfy.model_management
import comfy.utils
import folder_paths

from ..networks.catalogue import CATALOGUE, DETECTOR, YUNET, Source, download
from ..networks.files import SOURCES, kind_of

FOLDER = "flowchef"
HOME = Path(folder_paths.models_dir, FOLDER)

folder_paths.add_model_folder_path(FOLDER, str(HOME))
with suppress(OSError):  # a models folder may be read-only
    HOME.mkdir(parents=True, exist_ok=True)


def _files() -> dict[str, Path]:
    """By name, from every folder that the host knows for us. A workflow can name nothing else."""
    found: dict[str, Path] = {}
    for root in reversed(folder_paths.get_folder_paths(FOLDER)):
        names, _ = folder_paths.recursive_search(root, excluded_dir_names=[".git", ".cache"])
        found |= {Path(name).as_posix(): Path(root, name) for name in names}
    return found


def installed() -> dict[str, Path]:
    files = _files()
    folders = {Path(name).parent.as_posix(): path.parent for name, path in files.items() if path.name == "config.json"}
    folders.pop(".", None)
    weights = {
        name: path
        for name, path in files.items()
        if path.suffix.lower() == ".onnx"
        or (path.suffix.lower() == ".safetensors" and path.parent not in folders.values())
    }
    return dict(sorted((folders | weights).items()))


def detector() -> Path | None:
    return next((path for path in _files().values() if path.name == DETECTOR), None)


def _alike(name: str) -> list[Path]:
    """A workflow from another system may have other slashes, or keep the file in another subfolder."""
    files, wanted = installed(), name.replace("\\", "/")
    if wanted in files:
        return [files[wanted]]
    return [path for path in files.values() if path.name == wanted.split("/")[-1]]


def substitutes(*kinds: type) -> str:
    """A sentence that names what is installed of those kinds, or of any."""
    found = [name for name, path in installed().items() if (kind := kind_of(path)) and (kind in kinds or not kinds)]
    return f" Of what is installed, try: {', '.join(found[:12])}." * bool(found)


def locate(name: str) -> Path:
    if len(alike := _alike(name)) == 1:
        return alike[0]
    folders = " or ".join(folder_paths.get_folder_paths(FOLDER))
    problem = f"There are several called {name}" if alike else f"{name or 'The network'} is not"
    advice = "Switch on download on this node, and run again." if name in CATALOGUE and not alike else SOURCES
    kind = kind_of(Path(name)) if name.lower().endswith(".onnx") else None
    raise ValueError(f"{problem} in {folders}. {advice}{substitutes(*filter(None, [kind]))}")


def lacking(name: str) -> dict[str, Source]:
    """What can be downloaded to make that network whole."""
    is_there = bool(_alike(name))
    needs_detector = name.lower().endswith(".onnx") and (is_there or name in CATALOGUE) and not detector()
    return ({} if is_there else CATALOGUE.get(name, {})) | ({DETECTOR: YUNET} if needs_detector else {})


def complete(name: str) -> None:
    sources = lacking(name)
    bar = comfy.utils.ProgressBar(sum(each.size for each in sources.values()))

    def advance(count: int) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        bar.update(count)

    for file, source in sources.items():
        download(source, Path(folder_paths.get_folder_paths(FOLDER)[0], file), advance)


def fingerprint(name: str) -> str:
    """Changes when one of the network's files is replaced."""
    paths = [*(each for path in _alike(name) for each in (path, *path.glob("*"))), *filter(None, [detector()])]
    return str(sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()))

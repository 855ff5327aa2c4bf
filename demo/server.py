"""A private ComfyUI on 127.0.0.1, with the pack and the demo model installed in a folder of its own."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from safetensors.torch import save_file
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from . import HERE, MODEL, NO_LORA, VAE

PACK = "ComfyUI-FlowChef"
PRODUCT = ["cost_functions", "example_workflows", "host", "networks", "nodes", "steering", "subgraphs", "web"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    url: str
    base: Path

    def request(self, path: str, body: Any = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        try:
            with DIRECT.open(self.url + path, data, timeout=60) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode()) from error

    def queue(self, workflow: dict[str, Any]) -> str:
        return str(json.loads(self.request("/prompt", {"prompt": workflow}))["prompt_id"])

    def outputs(self, job: str) -> dict[str, Any]:
        """Waits for the job. Raises if it failed or was cancelled."""
        while not (history := json.loads(self.request(f"/history/{job}"))):
            time.sleep(0.02)
        status = history[job]["status"]
        if status["status_str"] != "success":
            event, details = status["messages"][-1]
            raise RuntimeError(f"{event}: {details.get('exception_message', '')}")
        return dict(history[job]["outputs"])

    def wait(self, job: str) -> dict[str, Tensor]:
        """The first picture of each output node."""
        files = {
            node: self.request(f"/view?{urllib.parse.urlencode(output['images'][0])}")
            for node, output in self.outputs(job).items()
            if "images" in output
        }
        return {node: pil_to_tensor(Image.open(io.BytesIO(file)))[None] for node, file in files.items()}

    def run(self, workflow: dict[str, Any]) -> dict[str, Tensor]:
        return self.wait(self.queue(workflow))


def install(base: Path) -> None:
    """Copies, since links need special rights on Windows."""
    packs = base / "custom_nodes"
    for name in PRODUCT:
        shutil.copytree(HERE.parent / name, packs / PACK / name)
    shutil.copytree(HERE / "web", packs / "flowchef_demo" / "web")
    files = {
        HERE.parent / "__init__.py": packs / PACK,
        HERE / "__init__.py": packs / "flowchef_demo",
        HERE / "stand_in.py": packs / "flowchef_demo",
        MODEL: base / "models" / "diffusion_models",
        VAE: base / "models" / "vae",
    }
    for file, folder in files.items():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    (base / "input").mkdir()
    (base / "models" / "loras").mkdir()
    save_file({}, base / "models" / "loras" / NO_LORA)


@contextmanager
def serve(base: Path, *options: str) -> Iterator[Server]:
    """Runs the host with `base`, as made by `install`, for all that it reads and writes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, str(Path(os.environ["COMFYUI_PATH"], "main.py"))),
        *("--listen", "127.0.0.1", "--port", str(port)),
        *("--base-directory", str(base), "--database-url", f"sqlite:///{(base / 'comfy.db').as_posix()}"),
        *("--disable-api-nodes", "--disable-auto-launch", "--disable-all-custom-nodes", *options),
        *("--whitelist-custom-nodes", *(pack.name for pack in (base / "custom_nodes").iterdir())),
    ]
    server, log = Server(f"http://127.0.0.1:{port}", base), base / "server.log"
    with log.open("wb") as output, subprocess.Popen(command, cwd=base, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 300
            while not _answers(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"ComfyUI did not start:\n{log.read_text(errors='replace')}")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def _answers(server: Server) -> bool:
    with suppress(OSError):
        return bool(server.request("/prompt"))
    return False

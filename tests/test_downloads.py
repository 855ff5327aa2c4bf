"""The loader's download, against a server of the test's own."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import comfy.model_management
import comfy.utils
import folder_paths
import kornia
import pytest
import torch

import judging
import onnx_files
from flowchef.host import installed
from flowchef.networks.catalogue import CATALOGUE, DETECTOR, Source
from flowchef.nodes import FlowChefEncoderLoader as Loader

FACE, DINO = "face_recognition_sface_2021dec_int8bq.onnx", "dinov2-small"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The catalogue leads to small files in this folder, and models/flowchef does not exist."""
    folder, home = tmp_path / "served", tmp_path / "models" / "flowchef"
    judging.dino().save_pretrained(folder / DINO)
    onnx_files.sface(folder / FACE)
    torch.save(kornia.models.yunet.YuNet("test", pretrained=False).state_dict(), folder / DETECTOR)
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "flowchef", ([str(home)], set()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:

        def source(name):
            data = (folder / name).read_bytes()
            return Source(f"http://127.0.0.1:{server.server_port}/{name}", hashlib.sha256(data).hexdigest(), len(data))

        local = {name: {file: source(file) for file in CATALOGUE[name]} for name in (FACE, DINO)}
        monkeypatch.setattr(installed, "CATALOGUE", local)
        monkeypatch.setattr(installed, "YUNET", source(DETECTOR))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder
        server.shutdown()


def home(served):
    folder = served.parent / "models" / "flowchef"
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "files"), [(FACE, {FACE, DETECTOR}), (DINO, {f"{DINO}/config.json", f"{DINO}/model.safetensors"})]
)
def test_nothing_comes_unasked_and_one_switch_brings_it_all_once(served, name, files, monkeypatch):
    assert name in Loader.define_schema().inputs[0].options and "Switch on download" in Loader.validate_inputs(name)
    with pytest.raises(ValueError, match="Switch on download"):
        Loader.execute(name)
    assert home(served) == set() and Loader.validate_inputs(name, True) is True
    shown = []
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda done, total, *_, **__: shown.append(done / total))
    kind = Loader.execute(name, True)[0].network.KIND
    assert home(served) == files and shown == sorted(shown) and shown[-1] == 1
    served.rename(served.with_name("gone"))
    assert kind == Loader.execute(name, True)[0].network.KIND


def test_a_recogniser_of_the_users_own_gets_the_detector(served):
    (folder := served.parent / "models" / "flowchef").mkdir(parents=True)
    onnx_files.arcface(folder / "mine.onnx")
    assert "try: mine.onnx" in Loader.validate_inputs(FACE)
    Loader.execute("mine.onnx", True)
    assert home(served) == {"mine.onnx", DETECTOR}
    assert "is not in" in Loader.validate_inputs("../other.onnx", True)


@pytest.mark.parametrize("fault", ["changed", "short", "long", "gone", "cancelled"])
def test_a_failed_download_leaves_nothing_and_can_be_run_again(served, fault):
    whole = (served / FACE).read_bytes()
    (served / FACE).write_bytes({"changed": whole[::-1], "short": whole[:-1], "long": 99 * whole}.get(fault, whole))
    if fault == "gone":
        (served / FACE).unlink()
    comfy.model_management.interrupt_current_processing(fault == "cancelled")
    error = comfy.model_management.InterruptProcessingException if fault == "cancelled" else ValueError
    with pytest.raises(error, match=None if fault == "cancelled" else "save that file yourself"):
        Loader.execute(FACE, True)
    assert home(served) == set()
    (served / FACE).write_bytes(whole)
    assert Loader.execute(FACE, True)[0].name == FACE


@judging.needs_faces
def test_the_pins_are_those_of_the_files_that_were_measured():
    for file, source in ((judging.SFACE, CATALOGUE[FACE][FACE]), (judging.YUNET, installed.YUNET)):
        assert (hashlib.sha256(file.read_bytes()).hexdigest(), file.stat().st_size) == source[1:]

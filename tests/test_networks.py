"""The loader node, and our readers against independent implementations."""

import json
import os
import random
import runpy
import shutil

import folder_paths
import kornia.models.yunet
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from torchvision.transforms.v2.functional import normalize

import judging
import onnx_files
from flowchef.host.installed import installed
from flowchef.networks.dino import IMAGENET
from flowchef.networks.files import read_network
from flowchef.networks.onnx_graph import OnnxGraph
from flowchef.networks.yunet import YuNet
from flowchef.nodes import ClassifierGuidance, FlowChefEncoderLoader, StyleGuidance
from judging import SFACE, YUNET, needs_faces


@pytest.fixture
def detector(tmp_path):
    """With random weights."""
    torch.save(kornia.models.yunet.YuNet("test", pretrained=False).state_dict(), tmp_path / "random.pth")
    return tmp_path / "random.pth"


@pytest.fixture
def extra(tmp_path, monkeypatch, encoders):
    """A second folder, named in extra_model_paths.yaml."""
    paths, extensions = folder_paths.folder_names_and_paths["flowchef"]
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "flowchef", (list(paths), extensions))
    (tmp_path / "paths.yaml").write_text(json.dumps({"mine": {"base_path": str(tmp_path), "flowchef": "judges"}}))
    reader = runpy.run_path(os.environ["COMFYUI_PATH"] + "/utils/extra_config.py")  # the host has two `utils`
    reader["load_extra_path_config"](str(tmp_path / "paths.yaml"))
    (tmp_path / "judges").mkdir()
    return tmp_path / "judges"


@pytest.mark.parametrize(
    "make", [onnx_files.sface, onnx_files.arcface, pytest.param(lambda _: SFACE, marks=needs_faces)]
)
def test_onnx_files_run_as_in_onnxruntime(make, tmp_path):
    path, face = make(tmp_path / "file.onnx"), 255 * torch.rand(1, 3, 112, 112)
    graph = OnnxGraph(path)
    model = onnx.load(path)
    del model.graph.input[1:]  # the quantised SFace lists weights that it computes itself, which onnxruntime asks for
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {graph.entry: face.numpy()})
    torch.testing.assert_close(graph(face)[graph.exit], torch.from_numpy(expected), atol=2e-3, rtol=1e-3)


@needs_faces
def test_yunet_finds_kornias_landmarks(demo, monkeypatch):
    weights, picture = torch.load(YUNET, "cpu", weights_only=True), demo.image().movedim(-1, 1)
    monkeypatch.setattr("kornia.models.yunet.model.load_state_dict_from_url", lambda *_, **__: weights)
    expected = kornia.contrib.FaceDetector()(255 * picture)[0][0, 4:14].view(5, 2)
    torch.testing.assert_close(torch.view_as_real(YuNet(weights)(picture).points[0]), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("options", [{}, {"hidden_size": 128, "num_attention_heads": 2, "use_swiglu_ffn": True}])
def test_dino_of_any_size_is_read_from_its_weights_alone(tmp_path, options):
    model, picture = judging.dino(**options), torch.rand(1, 3, 112, 112)
    model.save_pretrained(tmp_path)
    found = read_network(tmp_path / "model.safetensors", None)(picture)
    torch.testing.assert_close(found, model(normalize(picture, *IMAGENET)).last_hidden_state)


def test_kinds_come_from_the_contents_in_any_folder_that_the_host_knows(extra):
    shutil.copytree(judging.folder() / "segmenter", extra / "too" / "deep")
    shutil.copy(judging.folder() / "dino" / "model.safetensors", extra / "sface.safetensors")
    assert {"dino", "classifier", "too/deep", "sface.safetensors"} <= installed().keys()
    assert judging.load("sface.safetensors").network.KIND == "DINOv2"
    for name in ("too/deep", "too\\deep", "deep"):
        assert "segmentation" in judging.load(name).network.KIND


@pytest.mark.parametrize("name", ["missing.onnx", "", "../outside.safetensors", "..\\outside.safetensors", "{}"])
def test_a_name_that_is_not_in_the_folders_says_where_to_get_the_file(extra, name):
    shutil.copy(judging.folder() / "dino" / "model.safetensors", extra.parent / "outside.safetensors")
    name = name.format(extra.parent / "outside.safetensors")
    message = FlowChefEncoderLoader.validate_inputs(name)
    assert all(part in message for part in (name, str(extra), "switch on download", "dinov2-small"))
    with pytest.raises(ValueError, match="is not in"):
        judging.load(name)


def test_unusable_files_are_named(extra, tmp_path, detector):
    save_file({"weight": torch.ones(1)}, extra / "lora.safetensors")
    (extra / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    shutil.copytree(judging.folder() / "classifier", extra / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({}, extra / "pickled" / "pytorch_model.bin")
    for name in ("lora.safetensors", "pointer.onnx", "pickled"):
        with pytest.raises(ValueError, match=rf"(?s){name} in .*judges cannot be used.*huggingface.co"):
            judging.load(name)
    with pytest.raises(ValueError, match=r"yunet_final\.pth is not beside it"):
        read_network(onnx_files.sface(tmp_path / "alone.onnx"), None)
    with pytest.raises(ValueError, match=r"inputs of \[3, 640, 640\]"):
        read_network(onnx_files.arcface(tmp_path / "detector.onnx", 640), detector)


def test_a_detector_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save(Trap(), tmp_path / "yunet_final.pth")
    with pytest.raises(ValueError, match="is damaged"):
        read_network(onnx_files.sface(tmp_path / "sface.onnx"), tmp_path / "yunet_final.pth")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "name", ["arcface.onnx", "dino/model.safetensors", pytest.param(YUNET.name, marks=needs_faces)]
)
def test_truncated_and_altered_files_load_or_are_named(encoders, tmp_path, detector, name):
    whole, dice, refused = (judging.folder() / name).read_bytes(), random.Random(0), 0
    path = tmp_path / name.rpartition("/")[2]
    files = (judging.folder() / "arcface.onnx", path) if name == YUNET.name else (path, detector)
    for turn in range(60):
        data = bytearray(whole[: dice.randrange(len(whole))] if turn % 3 == 0 else whole)
        for _ in range(turn % 3 * 2):
            data[dice.randrange(1500)] = dice.randrange(256)  # the structure is at the start
        path.write_bytes(data)
        try:
            read_network(*files)
            assert turn % 3, "a truncated file was read"
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 30


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("Daisy ", [2]),
        ("tabby cat", [0]),
        ("tabby, tabby cat", [0]),
        ("golden retriever", [3]),
        ("\ufeffegyptian\u00a0cat, sky,", [1, 4]),
        ("daisy\r\nsky", [2, 4]),
    ],
)
def test_classes_are_found_as_people_type_them(encoders, text, classes):
    assert encoders("classifier").network.find(text) == classes


def test_an_unknown_class_gets_the_nearest_names_and_a_wrong_network_the_kind_needed(encoders, demo):
    def classify(encoder, name):
        ClassifierGuidance.execute(encoders(encoder), name, "towards", vae=demo.rig.vae)

    with pytest.raises(ValueError, match=r'no class "cat".*: tabby cat, egyptian cat'):
        classify("classifier", "cat")
    with pytest.raises(ValueError, match=r"nearest are: daisy"):
        classify("classifier", "daisey")
    with pytest.raises(ValueError, match=r"dino is DINOv2, but this node needs an image classifier.*try: classifier.$"):
        classify("dino", "daisy")
    with pytest.raises(ValueError, match="this node needs DINOv2"):
        StyleGuidance.execute(encoders("segmenter"), demo.image(), vae=demo.rig.vae)

"""The templates, the help and saved workflows in the host's own editor. `dev.py browser` runs these."""

import json
import shutil

import av
import pytest
from PIL import Image

import judging
from editor import Editor, open_editor
from flowchef.demo import MODEL, VAE
from flowchef.demo.workflow import node, save_input
from flowchef.networks.catalogue import CATALOGUE
from flowchef.nodes import NODES
from helpers import ROOT, hole

pytestmark = pytest.mark.browser
TEMPLATES = sorted(path.stem for path in (ROOT / "example_workflows").glob("*.json"))
SAVED = ROOT / "tests" / "saved"
OURS = {kind.__name__ for kind in NODES}
SMALL = {"width": 64, "height": 64, "megapixels": 0.01, "left": 16, "right": 16, "feathering": 4, "steps": 2}
SMALL |= {"iterations": 2, "length": 5, "add_frames": 4}
NAMES = {"classes": "sky", "class_name": "daisy", "file": "clip.mp4"}
NETWORKS = {
    "dinov2-small": "dino",
    "model.safetensors": "dino",
    "resnet-50": "classifier",
    "segformer-b0-finetuned-ade-512-512": "segmenter",
}
PASSED_THROUGH = {"FlowChefPaperModel": "model"}
PASSED_THROUGH |= {"ModelSamplingAuraFlow": "model", "LoraLoaderModelOnly": "model", "FluxKontextImageScale": "image"}


@pytest.fixture(scope="module")
def editor(host, demo):
    folder = host.server.base / "input"
    save_input(folder / "example.png", demo.image().movedim(-1, 1), hole()[0])
    with av.open(folder / "clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 16)
        stream.width = stream.height = 128
        frame = av.VideoFrame.from_image(Image.open(folder / "example.png").convert("RGB"))
        for each in [frame] * 6 + [None]:
            file.mux(stream.encode(each))
    with open_editor(host.server) as page:
        yield Editor(page)


def on_small_models(prompt):
    """Loaders and text encoders give way to the demo model, or for video to a small Wan, and sizes shrink."""
    prompt, moved = json.loads(json.dumps(prompt)), {}
    video = any(each["class_type"] == "LoadVideo" for each in prompt.values())
    model, vae, text = [["wan", slot] for slot in range(3)] if video else (["model", 0], ["vae", 0], ["text", 0])
    for key, each in list(prompt.items()):
        kind, inputs = each["class_type"], each["inputs"]
        for name in (name for name in inputs if not isinstance(inputs[name], list)):
            inputs[name] = min(inputs[name], SMALL[name]) if name in SMALL else NAMES.get(name, inputs[name])
        if kind == "FlowChefEncoderLoader":  # without a trained recogniser, the face is kept as an object
            inputs["name"] = NETWORKS.get(inputs["name"], judging.SFACE.name if judging.SFACE.exists() else "dino")
        elif kind in PASSED_THROUGH:
            moved[key] = [prompt.pop(key)["inputs"][PASSED_THROUGH[kind]]]
        elif "Loader" in kind or "TextEncode" in kind:
            moved[key] = [text if "TextEncode" in kind else vae if kind == "VAELoader" else model, None, vae]
            del prompt[key]
    for inputs in (each["inputs"] for each in prompt.values()):
        for name in inputs:
            while isinstance(inputs[name], list) and inputs[name][0] in moved:
                inputs[name] = moved[inputs[name][0]][inputs[name][1]]
    return prompt | {
        "wan": node("Family", name="Wan 2.1"),
        "model": node("UNETLoader", unet_name=MODEL.name, weight_dtype="default"),
        "vae": node("VAELoader", vae_name=VAE.name),
        "text": node("FlowChefDemoPrompt", subject="face"),
    }


def our_inputs(prompt):
    return {key: each["inputs"] for key, each in prompt.items() if each["class_type"] in OURS}


def test_the_templates_use_every_node_and_name_their_models():
    used = []
    for name in TEMPLATES:
        workflow = json.loads((ROOT / "example_workflows" / f"{name}.json").read_bytes())
        assert workflow["groups"] and Image.open(ROOT / "example_workflows" / f"{name}.jpg").width >= 300
        used += workflow["nodes"]
    assert {each["type"] for each in used} >= OURS
    for each in (each for each in used if "Loader" in each["type"]):
        files = {value for value in each["widgets_values"] if str(value).endswith((".safetensors", ".onnx"))}
        assert files <= {model["name"] for model in each["properties"].get("models", [])} | CATALOGUE.keys()


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_opens_survives_saving_and_runs(host, editor, name, tmp_path):
    if name == "Fix faces" and not judging.SFACE.exists():
        pytest.skip("the face networks are not beside this checkout")
    editor.errors.clear()
    editor.open_template(name)
    editor.screenshot(ROOT / "output" / "editor" / f"{name}.png")
    workflow, prompt = editor.export()
    assert editor.missing_nodes() == []
    (tmp_path / f"{name}.json").write_text(json.dumps(workflow))
    editor.drop(tmp_path / f"{name}.json")
    assert editor.export()[1] == prompt

    job = editor.queue(workflow, on_small_models(prompt))
    outputs = host.server.outputs(job).values()
    (saved,) = (file for each in outputs for file in each.get("images", []) if file["type"] == "output")
    path = host.server.base / "output" / saved["subfolder"] / saved["filename"]
    if path.suffix == ".png":
        assert max(high - low for low, high in Image.open(path).getextrema()) > 50
        editor.drop(shutil.copy(path, ROOT / "output" / "editor" / "saved.png"))
        assert editor.export()[1] == prompt
    else:
        assert sum(1 for _ in av.open(path).decode()) == 9
    assert editor.errors == []


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_each_release_saved_opens_whole(editor, path):
    editor.drop(path)
    found = our_inputs(editor.export()[1])
    expected = json.loads((SAVED / f"{path.parent.name}.json").read_bytes())[path.stem]
    assert editor.missing_nodes() == [] and found.keys() == expected.keys()
    assert all(expected[key].items() <= found[key].items() for key in found)


def test_the_editor_shows_a_nodes_help_page(editor):
    editor.open_template("Inpaint")
    editor.open_help("DegradationLoss")
    assert editor.page.get_by_text("A sharp, clean picture comes back as it is").first.inner_text()
    editor.screenshot(ROOT / "output" / "editor" / "help.png")

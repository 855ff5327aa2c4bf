"""The templates, blueprints, help and saved workflows in the host's own editor. `dev.py browser` runs these."""

import json
from itertools import combinations

import av
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

import judging
from editor import Editor, open_editor
from flowchef.cost_functions.colour import luma
from flowchef.cost_functions.resample import resize
from flowchef.demo import templates
from flowchef.demo.workflow import save_input
from flowchef.networks.catalogue import CATALOGUE
from flowchef.nodes import NODES
from helpers import ROOT, hole, psnr

pytestmark = pytest.mark.browser
TEMPLATES = {path.stem[3:].partition(" - ")[0]: path for path in sorted((ROOT / "example_workflows").glob("*.json"))}
SAVED, SHOTS = ROOT / "tests" / "saved", ROOT / "output" / "editor"
OURS = {kind.__name__ for kind in NODES}
HEIGHT, WIDTH, FRAMES = 123, 101, 72
MASK = hole(HEIGHT, WIDTH)
FACES = judging.SFACE.name if judging.SFACE.exists() else "dino"  # without a recogniser, a face is kept as an object
NETWORKS = {"dinov2-small": "dino", "model.safetensors": "dino", "resnet-50": "classifier"}
NETWORKS |= {"segformer-b0-finetuned-ade-512-512": "segmenter"}
LABELS = {"SegmentationGuidance": "sky", "ClassifierGuidance": "daisy"}  # the stand-ins know five
FAMILIES = {"LoadVideo": "Wan 2.1", "ImageOnlyCheckpointLoader": "Zero123"}


@pytest.fixture(scope="module")
def picture(demo):
    return demo.image().movedim(-1, 1)[..., 2 : 2 + HEIGHT, 13 : 13 + WIDTH]


@pytest.fixture(scope="module")
def editor(host, picture):
    folder = host.server.base / "input"
    save_input(folder / "example.png", picture)
    save_input(folder / templates.MASKED, picture, MASK[0])
    with av.open(folder / "clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 16)
        stream.width, stream.height = 72, 120
        frames = (picture[0, :, :120, :72] * (0.3 + 0.7 * at / FRAMES) for at in range(FRAMES))
        for each in [*(av.VideoFrame.from_image(to_pil_image(frame)) for frame in frames), None]:
            file.mux(stream.encode(each))
    with open_editor(host.server) as page:
        yield Editor(page)


def on_small_weights(workflow, is_painted=False):
    """Only the weights change, with what belongs to them: the size that they work at, and the labels they know."""
    family = next((FAMILIES[each["type"]] for each in workflow["nodes"] if each["type"] in FAMILIES), None)
    templates.with_weights(workflow, *["Checkpoint", [family]] * bool(family))
    templates.at_size(workflow, 64 if family else 128)
    for each in workflow["nodes"]:
        kind, values = each["type"], each.get("widgets_values")
        if kind == "FlowChefEncoderLoader":
            values[0] = NETWORKS.get(values[0], FACES)
        elif kind == "LoadImage":
            values[0] = templates.MASKED if is_painted or "paint" in each.get("title", "") else "example.png"
        elif kind in ("LoadVideo", *LABELS):
            values[0] = LABELS.get(kind, "clip.mp4")
    return workflow


def open_small(editor, name):
    editor.load(on_small_weights(json.loads(TEMPLATES[name].read_bytes())))


def run(host, editor, kind="output"):
    """The files that the open workflow makes."""
    with editor.undrawn():
        outputs = host.server.outputs(editor.queue()).values()
    files = (file for each in outputs for file in each.get("images", []) if file["type"] == kind)
    return [host.server.base / kind / file["subfolder"] / file["filename"] for file in files]


def read(path):
    if path.suffix == ".png":
        return pil_to_tensor(Image.open(path))[None] / 255
    return torch.stack([pil_to_tensor(frame.to_image()) for frame in av.open(path).decode(video=0)]) / 255


def our_inputs(prompt):
    return {key: each["inputs"] for key, each in prompt.items() if each["class_type"] in OURS}


def check_nothing_is_covered(editor):
    boxes = (each for each in editor.boxes() if each[0] not in ("Checkpoint", "FlowChefDemoModel"))
    for (one, a), (other, b) in combinations(boxes, 2):
        assert min(a[2], b[2]) <= max(a[0], b[0]) or min(a[3], b[3]) <= max(a[1], b[1]), (one, other)


def check_result(name, found, picture):
    kept, size = (MASK == 0).expand_as(picture), found.shape[-2:]
    assert found.std() > 0.05
    if "Inpaint" in name or name in ("Several variants", "Edit inside a mask", "The published algorithm"):
        assert len(found) == {"Several variants": 4, "The published algorithm": 2}.get(name, 1)
        assert all(torch.equal(each[kept], picture[kept]) and psnr(each, picture) > 10 for each in found.split(1))
        assert len(found.unique(dim=0)) == len(found) and not torch.equal(found[:1], picture)
    elif name == "Outpaint":
        assert size == (HEIGHT, WIDTH + 64) and torch.equal(found[..., 48:-48], picture[..., 16:-16])
    elif name in ("Upscale", "Fix faces"):
        assert size == (2 * HEIGHT, 2 * WIDTH) and psnr(resize(found, (HEIGHT, WIDTH)), picture) > 27
    elif name.startswith("Colour"):
        assert psnr(luma(found), luma(picture)) > 35 and found.std(1).mean() > 0.01
    elif name in ("Deblur", "Old scan", "Edit without a mask", "The papers' own model"):
        assert size == (HEIGHT, WIDTH) and psnr(found, picture) > 20
    elif name == "Continue a video":
        brightness = found.mean((1, 2, 3))
        assert len(found) == FRAMES + 32 and size[0] / size[1] == pytest.approx(120 / 72, 0.03)
        assert brightness[FRAMES - 1] > brightness[FRAMES // 2] + 0.05 > brightness[0] + 0.1
    elif name.startswith("Hold"):
        assert size[0] / size[1] == pytest.approx(HEIGHT / WIDTH, 0.03)
    elif name == "Turntable":
        assert found.shape == (8, 3, 64, 64) and psnr(found[:1], resize(picture[..., 11:-11, :], size)) > 25
    else:
        assert found.shape == (4 if name == "Turntable from prompts" else 1, 3, 128, 128)


def test_the_templates_use_every_node_and_name_their_models():
    used = []
    for path in TEMPLATES.values():
        assert Image.open(path.with_suffix(".jpg")).width >= 300
        used += (nodes := json.loads(path.read_bytes())["nodes"])
        assert ("flux1-dev" in str(nodes)) == any(each["type"] == "FluxGuidance" for each in nodes)
    assert {each["type"] for each in used} >= OURS
    for each in (each for each in used if "Loader" in each["type"]):
        files = {value for value in each["widgets_values"] if str(value).endswith((".safetensors", ".onnx", ".ckpt"))}
        assert files <= {model["name"] for model in each["properties"].get("models", [])} | CATALOGUE.keys()


def test_inpaint_comes_first_in_the_dialog(editor):
    editor.browse()
    card = editor.page.locator("[data-testid^=template-workflow-]").first
    assert card.get_attribute("data-testid") == f"template-workflow-{TEMPLATES['Inpaint'].stem}"
    editor.screenshot(SHOTS / "dialog.png")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_opens_in_view_survives_saving_and_runs(host, editor, picture, name):
    if name == "Fix faces" and not judging.SFACE.exists():
        pytest.skip("the face networks are not beside this checkout")
    editor.errors.clear()
    editor.open_template(TEMPLATES[name].stem)
    assert editor.missing_nodes() == [] and not editor.page.evaluate("() => app.canvas.low_quality")
    shown = [box for title, box in editor.boxes() if title.startswith(("How to", "Before", "After"))]
    assert all(left >= 50 and top >= 40 and right <= 1366 and bottom <= 768 for left, top, right, bottom in shown)
    check_nothing_is_covered(editor)
    workflow, prompt = editor.export()
    editor.load(on_small_weights(workflow))
    small = editor.export()[1]
    assert small.keys() == prompt.keys()

    paths = run(host, editor)
    check_result(name, torch.cat([*map(read, paths)]), picture)
    editor.page.wait_for_timeout(500)  # nodes grow to show their previews
    editor.screenshot(SHOTS / f"{name}.png")
    check_nothing_is_covered(editor)
    if paths[0].suffix == ".png":
        editor.drop(paths[0])
        assert editor.export()[1] == small
    assert editor.errors == []


@pytest.mark.parametrize("mode", [2, 4], ids=["muted", "bypassed"])
def test_a_graph_runs_unsteered_without_its_only_goal(host, editor, mode):
    open_small(editor, "Follow a style")
    editor.on("StyleGuidance", "node.widgets.find(each => each.name == 'strength').value = 0")
    (expected,) = run(host, editor)
    editor.on("StyleGuidance", f"node.mode = {mode}")
    assert torch.equal(read(run(host, editor)[0]), read(expected))


def test_an_edit_inside_a_mask_stops_if_nothing_is_painted(host, editor):
    open_small(editor, "Edit inside a mask")
    editor.on("LoadImage", "node.widgets[0].value = 'example.png'")
    with pytest.raises(RuntimeError, match="The mask is empty"):
        run(host, editor)


def test_a_found_mask_is_corrected_as_the_note_says(host, editor, picture):
    open_small(editor, "Edit without a mask")
    (path,) = run(host, editor, "temp")
    assert torch.equal(read(path)[:, :3], picture)
    save_input(path, picture, MASK[0])  # as the mask editor saves it
    editor.page.wait_for_function("() => app.graph.nodes.find(node => node.type == 'PreviewImage').imgs?.length")
    editor.on("PreviewImage", "app.constructor.copyToClipspace(node)")
    editor.on("LoadImage", "app.constructor.pasteFromClipspace(node)")
    check_result("Edit inside a mask", read(run(host, editor)[0]), picture)


@pytest.mark.parametrize("name", ["Inpaint", "Upscale", "Deblur", "Fix faces"])
def test_a_blueprint_does_its_job_in_one_node(host, editor, picture, name):
    if name == "Fix faces" and not judging.SFACE.exists():
        pytest.skip("the face networks are not beside this checkout")
    assert f"{name} (FlowChef)" in editor.search(name.lower())
    open_small(editor, "Inpaint" if name == "Inpaint" else "Upscale")
    widgets = editor.replace_with_blueprint(f"{name} (FlowChef)")
    assert {"seed", "steps", "cfg"} <= {*widgets}
    restore = "node.subgraph.findNodesByType('DegradationLoss')[0]"
    editor.on(f"{name} (FlowChef)", f"{restore}.widgets.find(each => each.name == 'megapixels').value = 0.02")
    check_result(name, read(run(host, editor)[0]), picture)
    editor.screenshot(SHOTS / f"blueprint {name}.png")


def test_the_search_leads_to_our_nodes(editor):
    for words in ("flowchef", "outpaint", "colourise", "restore"):
        assert any(name.startswith("Restore (FlowChef)") for name in editor.search(words)), words
    assert any(name.startswith("Steer a model") for name in editor.search("ksampler"))


def test_the_notes_name_the_mask_editor_as_the_menu_does(editor):
    open_small(editor, "Inpaint")
    editor.page.wait_for_function("() => app.graph.nodes.find(node => node.type == 'LoadImage').imgs?.length")
    menu = editor.on("LoadImage", "return app.canvas.getNodeMenuOptions(node).map(each => each?.content ?? '')")
    (entry,) = (each for each in menu if "Mask" in each)
    assert f"*{entry}*" in TEMPLATES["Inpaint"].read_text("utf-8")


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_what_each_release_saved_opens_whole_and_runs(host, editor, path):
    editor.drop(path)
    workflow, prompt = editor.export()
    found, expected = our_inputs(prompt), json.loads((SAVED / f"{path.parent.name}.json").read_bytes())[path.stem]
    assert editor.missing_nodes() == [] and found.keys() == expected.keys()
    assert all(expected[key].items() <= found[key].items() for key in found)
    editor.load(on_small_weights(workflow, is_painted=True))
    if path.stem == "The published algorithm":  # every widget was changed, and no release could add frames on Flux
        editor.on("DegradationLoss", "node.widgets.find(each => each.name == 'add_frames').value = 0")
    assert read(run(host, editor)[0]).std() > 0.02


def test_the_editor_shows_a_nodes_help_page(editor):
    editor.open_template(TEMPLATES["Inpaint"].stem)
    editor.open_help("DegradationLoss")
    assert editor.page.get_by_text("A sharp, clean picture comes back as it is").first.inner_text()
    editor.screenshot(SHOTS / "help.png")

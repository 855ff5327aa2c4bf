"""The editor as `dev.py demo --serve` leaves it."""

import json

import pytest

from editor import Editor, open_editor, wait_until_ready
from flowchef.demo.editor import prepare
from flowchef.demo.server import PACK, install, serve
from helpers import ROOT

pytestmark = pytest.mark.browser
PROMPT = "Prompt: the whole finished picture"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    install(base := tmp_path_factory.mktemp("demo"))
    with serve(base, *prepare(base, base / "kept")) as server:
        yield server


def first_screen(page):
    page.wait_for_function("() => app.graph.nodes.some(node => node.type == 'FlowChefDemoModel')")
    page.wait_for_timeout(1000)
    return Editor(page)


def test_the_first_screen_runs_and_what_is_saved_comes_back(server):
    with open_editor(server, 1600, 950) as page:
        editor = first_screen(page)
        assert server.outputs(editor.queue())
        assert all(box[0] > 0 and box[2] < 1600 and box[3] < 950 for _, box in editor.boxes())
        editor.screenshot(ROOT / "output" / "editor" / "demo.png")
        editor.on(PROMPT, "node.widgets[0].value = 'my rose'")
        page.evaluate("() => { app.extensionManager.command.execute('Comfy.SaveWorkflow') }")
        with page.expect_response(lambda answer: answer.request.method == "POST" and "workflows" in answer.url):
            page.get_by_role("button", name="Confirm").click()
        page.wait_for_timeout(1000)
        page.reload()
        wait_until_ready(page)
        assert first_screen(page).on(PROMPT, "return node.widgets[0].value") == "my rose"
    with open_editor(server) as page:  # another browser, or a later run on another port
        assert first_screen(page).on(PROMPT, "return node.widgets[0].value") == "my rose"


def test_a_template_runs_as_it_opens(server):
    names = json.loads(server.request("/workflow_templates"))[PACK]
    with open_editor(server) as page:
        editor = first_screen(page)
        for name in (name for name in names if any(word in name for word in ("Edit inside", "Qwen", "papers'"))):
            editor.open_template(name)
            assert any("images" in each for each in server.outputs(editor.queue()).values())
        editor.open_template(next(name for name in names if "from prompts" in name))
        editor.on("EmptySD3LatentImage", "node.widgets[0].value = 1200")
        with pytest.raises(RuntimeError, match="at most 1152 pixels"):
            server.outputs(editor.queue())

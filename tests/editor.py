"""The host's editor in headless Chromium."""

import json
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from flowchef.demo.server import PACK

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
# The editor asks for the Registry, model sizes, the official templates and user files, none of which it can get here.
OFFLINE = re.compile(r"Failed to load resource|Content Security Policy|core workflow templates|end of JSON input")


@contextmanager
def open_editor(server):
    server.request("/settings", {"Comfy.TutorialCompleted": True, "Comfy.Workflow.ShowMissingModelsWarning": False})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1900, "height": 1100})
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.set_default_timeout(30_000)
        page.goto(server.url)
        page.wait_for_function("() => !!window.app?.graph && !!window.LiteGraph?.registered_node_types.FlowChefSampler")
        page.wait_for_function("() => !!app.extensionManager.workflow.activeWorkflow")
        yield page


DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer(), type = name.endsWith(".png") ? "image/png" : "application/json";
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
    app.canvasEl.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


class Editor:
    def __init__(self, page):
        self.page, self.errors = page, []
        page.on("pageerror", lambda error: self._note(str(error)))
        page.on(
            "console", lambda message: message.type == "error" and self._note(message.text, message.location["url"])
        )

    def _note(self, text, url=""):
        if PACK in url or not OFFLINE.search(text):
            self.errors.append(text)

    @contextmanager
    def _loading(self):
        self.page.keyboard.press("Escape")
        self.page.evaluate("() => app.graph.clear()")
        yield
        self.page.wait_for_function("() => app.graph.nodes.length > 0 && !app.configuringGraph")
        self.page.wait_for_timeout(500)

    def open_template(self, name):
        with self._loading():
            self.page.evaluate("() => app.extensionManager.command.execute('Comfy.BrowseTemplates')")
            self.page.get_by_text(PACK, exact=True).first.click()
            self.page.get_by_test_id(f"template-workflow-{name}").click()

    def drop(self, path):
        with self._loading():
            self.page.evaluate(DROP, [path.name, list(path.read_bytes())])

    def open_help(self, kind):
        self.page.keyboard.press("Escape")
        self.page.evaluate("kind => app.canvas.select(app.graph.nodes.find(node => node.type == kind))", kind)
        self.page.evaluate("() => app.canvas.onSelectionChange?.(app.canvas.selected_nodes)")
        self.page.get_by_test_id("info-button").click()

    def export(self):
        """The workflow as it is saved, and as it is run."""
        found = json.loads(self.page.evaluate("async () => JSON.stringify(await app.graphToPrompt())"))
        return found["workflow"], found["output"]

    def missing_nodes(self):
        kinds = "app.graph.nodes.map(node => node.type)"
        return self.page.evaluate(f"() => {kinds}.filter(kind => !LiteGraph.registered_node_types[kind])")

    def queue(self, workflow, prompt):
        job = {"workflow": workflow, "output": prompt}
        return self.page.evaluate("job => app.api.queuePrompt(0, job).catch(e => { throw String(e) })", job)[
            "prompt_id"
        ]

    def screenshot(self, path):
        self.page.screenshot(path=path)

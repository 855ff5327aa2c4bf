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
def open_editor(server, width=1366, height=768):
    server.request("/settings", {"Comfy.TutorialCompleted": True, "Comfy.Workflow.ShowMissingModelsWarning": False})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.set_default_timeout(30_000)
        page.goto(server.url)
        wait_until_ready(page)
        yield page


def wait_until_ready(page):
    page.wait_for_function("() => !!window.app?.graph && !!window.LiteGraph?.registered_node_types.FlowChefSampler")
    page.wait_for_function("() => !!app.extensionManager.workflow.activeWorkflow")


DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer(), type = name.endsWith(".png") ? "image/png" : "application/json";
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
    app.canvasEl.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""

BOXES = """() => app.graph.nodes.filter(node => !node.flags.collapsed).map(node => {
    const [x, y] = app.canvas.ds.convertOffsetToCanvas([node.pos[0], node.pos[1] - LiteGraph.NODE_TITLE_HEIGHT]);
    const scale = app.canvas.ds.scale, height = node.size[1] + LiteGraph.NODE_TITLE_HEIGHT;
    return [node.title, [x, y, x + scale * node.size[0], y + scale * height]];
})"""

STORE = "document.querySelector('#vue-app').__vue_app__.config.globalProperties.$pinia._s.get"
BLUEPRINT = """name => {
    const definition = STORE('nodeDef').nodeDefs.find(each => each.display_name == name);
    const { nodes, definitions } = STORE('subgraph').getBlueprint(definition.name);
    const items = { nodes, subgraphs: definitions.subgraphs };
    const [node] = app.canvas._deserializeItems(items, { position: [970, 0] }).nodes.values();
    const old = app.graph.nodes.filter(each => /DegradationLoss|FlowChefSampler|FlowChefDecode/.test(each.type));
    for (const each of old) each.inputs.forEach((input, slot) => {
        const link = each.getInputLink(slot), own = node.findInputSlot(input.name);
        if (link && own >= 0) app.graph.getNodeById(link.origin_id).connect(link.origin_slot, node, own);
    });
    node.connect(0, app.graph.findNodesByType("SaveImage")[0], 0);
    old.forEach(each => app.graph.remove(each));
    return node.widgets.map(each => each.name.replace(/.*: /, ""));
}""".replace("STORE", STORE)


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
        self.page.wait_for_timeout(300)

    @contextmanager
    def undrawn(self):
        """Drawing with no GPU would take a core from the server."""
        self.page.evaluate("() => { app.canvas.pause_rendering = true }")
        try:
            yield
        finally:
            self.page.evaluate("() => { app.canvas.pause_rendering = false }")

    def browse(self):
        self.page.evaluate("() => app.extensionManager.command.execute('Comfy.BrowseTemplates')")
        self.page.get_by_text(PACK, exact=True).first.click()

    def open_template(self, name):
        with self._loading():
            self.browse()
            self.page.get_by_test_id(f"template-workflow-{name}").click()

    def load(self, workflow):
        with self._loading():
            self.page.evaluate(DROP, ["workflow.json", list(json.dumps(workflow).encode())])

    def on(self, title, script):
        """Runs a script on the `node` with that title or type."""
        found = "app.graph.nodes.find(each => each.title == title || each.type == title)"
        return self.page.evaluate(f"async title => {{ const node = {found}; {script} }}", title)

    def replace_with_blueprint(self, name):
        """Wires it in place of Restore, the sampler and the decode. Returns the names of its widgets."""
        return self.page.evaluate(BLUEPRINT, name)

    def boxes(self):
        """Each open node's title, and its place on the screen with its title bar."""
        return self.page.evaluate(BOXES)

    def search(self, words):
        """What the editor's own search lists."""
        script = f"words => {STORE}('nodeDef').nodeSearchService.searchNode(words).map(each => each.display_name)"
        return self.page.evaluate(script, words)[:20]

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

    def queue(self):
        script = "async () => app.api.queuePrompt(0, await app.graphToPrompt()).catch(e => { throw String(e) })"
        return self.page.evaluate(script)["prompt_id"]

    def screenshot(self, path):
        self.page.screenshot(path=path)

// Opens the demo's workflow, which `dev.py demo` writes beside this file, once the editor has its first graph.
import { app } from "../../scripts/app.js";

let opened = false;

app.registerExtension({
  name: "FlowChef.demo",
  afterConfigureGraph() {
    if (opened) return;
    opened = true;
    setTimeout(async () => {
      const response = await fetch(new URL("workflow.json", import.meta.url));
      await app.loadApiJson(await response.json(), "FlowChef demo");
    }, 500);
  },
});

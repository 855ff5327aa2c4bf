// On the first visit, opens the demo's workflow: the user's own, if one was saved under its name.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const NAME = "FlowChef demo";

app.registerExtension({
  name: "FlowChef.demo",
  afterConfigureGraph() {
    if (localStorage.getItem(NAME)) return; // the editor itself brings back what was open
    localStorage.setItem(NAME, "opened");
    setTimeout(async () => {
      const saved = await api.getUserData(`workflows/${NAME}.json`);
      const response = saved.ok ? saved : await fetch(new URL("workflow.json", import.meta.url));
      await app.loadGraphData(await response.json(), true, true, NAME);
    }, 500);
  },
});

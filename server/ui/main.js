// Starts the page, and ties the list of models, the form, the graphs and the tables together.
import { get, post } from "./api.js";
import { byId, choice, download, html, link, problem, show, turns } from "./dom.js";
import { Form } from "./form.js";
import { countText, timeText, typeText } from "./format.js";
import { fetchExample, shapeOf, shapeParameter } from "./inputs.js";
import { layerTable, passTable } from "./reports.js";
import { describeRun } from "./results.js";
import { Workspace } from "./workspace.js";

const workspace = new Workspace();
const form = new Form(runModel);
const openTurn = turns();
const runTurn = turns();
const passesTurn = turns();
let models = [];
let model;

const chooseReport = choice(byId("reports"), (name) => {
  byId("layers").hidden = name !== "layers";
  byId("passes").hidden = name !== "passes";
  byId("fold").hidden = !name;
});

function describePorts(title, ports) {
  const row = (port) =>
    html(
      "li",
      {},
      link(port.name, () => workspace.showValue(port.name)),
      html("span", { class: "muted", title: port.shape?.join(" × ") }, typeText(port)),
    );
  return [html("h3", {}, title), html("ul", { class: "ports" }, ports.map(row))];
}

async function loadPasses(shapes) {
  const isLatest = passesTurn();
  try {
    const { passes } = await get("graph/passes", [["model", model.name], ...shapes]);
    if (!isLatest()) return;
    workspace.setPasses(passes);
    show(
      byId("passes"),
      passTable(passes, (pass) => workspace.showPass(pass.name)),
    );
  } catch (error) {
    if (isLatest()) show(byId("passes"), problem(error));
  }
}

async function openModel() {
  const asked = new URLSearchParams(location.hash.slice(1)).get("model");
  const chosen = models.find(({ name }) => name === asked) ?? models[0];
  if (!chosen) return;
  const isLatest = openTurn();
  try {
    const example = await fetchExample(chosen);
    if (isLatest()) showModel({ ...chosen, labels: example.labels }, example);
  } catch (error) {
    if (isLatest()) show(byId("ports"), problem(error), link("Try again", listModels));
  }
}

function showModel(chosen, example) {
  model = chosen;
  runTurn();
  document.title = `${model.name} · inferd`;
  byId("model").selectedIndex = models.findIndex(({ name }) => name === model.name);
  show(
    byId("ports"),
    describePorts("Inputs", model.inputs),
    describePorts("Outputs", model.outputs),
  );
  show(byId("results"));
  show(byId("summary"));
  show(byId("layers"), html("p", { class: "muted" }, "Run the model to time its layers."));
  byId("run").disabled = false;
  chooseReport("");
  form.open(model, example);
  const shapes = shapeParameters((port) => example.inputs.get(port.name).shape);
  workspace.open(model, shapes);
  loadPasses(shapes);
}

// For the dynamic inputs, as query parameters.
function shapeParameters(shapeFor) {
  return model.inputs.flatMap((port) => {
    const { name, shape } = port;
    const given = shape !== undefined && !shape?.every(Number.isInteger) && shapeFor(port);
    return given?.length ? [shapeParameter(name, given)] : [];
  });
}

// Where looking inside is switched off, the model can still be tried.
async function runLayerByLayer(request) {
  try {
    return await post("graph/debug", { ...request, trace: true });
  } catch (error) {
    if (error.cause !== 403) throw error;
    return { ...(await post("infer", request)), first_non_finite: null };
  }
}

function showLayers(run) {
  run.us = run.layers.reduce((sum, layer) => sum + layer.us, 0);
  const trace = () => download("trace.json", JSON.stringify({ traceEvents: run.traceEvents }));
  show(
    byId("summary"),
    `${countText(run.layers.length, "layer")} in ${timeText(run.us)}`,
    link("Save the trace", trace),
  );
  show(
    byId("layers"),
    layerTable(run, (layer) => workspace.showLayer(layer)),
  );
  chooseReport("layers");
  const shapes = shapeParameters((port) => shapeOf(run.request.inputs[port.name]));
  workspace.setRun(run, shapes);
  if (shapes.length) loadPasses(shapes);
}

async function runModel() {
  const isLatest = runTurn();
  byId("run").disabled = true;
  try {
    const { inputs, image } = await form.read();
    if (!isLatest()) return;
    const request = { model: model.name, inputs };
    const reply = await runLayerByLayer(request);
    if (!isLatest()) return;
    const run = { ...reply, model, request, image };
    show(
      byId("results"),
      describeRun(run, (name) => workspace.showValue(name)),
    );
    if (run.layers) showLayers(run);
  } catch (error) {
    if (isLatest()) show(byId("results"), problem(error));
  }
  if (isLatest()) byId("run").disabled = false;
}

async function listModels() {
  try {
    ({ models } = await get("models"));
    if (!models.length) throw new Error("No model is loaded yet.");
    const option = ({ name, version }) => html("option", { value: name }, `${name} · v${version}`);
    show(byId("model"), models.map(option));
    openModel();
  } catch (error) {
    show(byId("ports"), problem(error), link("Try again", listModels));
  }
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
}

byId("theme").addEventListener("click", () => {
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  localStorage.setItem("inferd-theme", document.documentElement.dataset.theme);
});
byId("model").addEventListener("change", ({ target }) => {
  location.hash = new URLSearchParams({ model: target.value });
});
byId("fold").addEventListener("click", () => chooseReport(""));
addEventListener("hashchange", openModel);

const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
setTheme(localStorage.getItem("inferd-theme") ?? (prefersDark ? "dark" : "light"));
listModels();

// Starts the page, and ties the list of models, the form, the graphs and the tables together.
import { get } from "./api.js";
import { Chat } from "./chat.js";
import { byId, choice, download, html, link, problem, show, turns } from "./dom.js";
import { Form } from "./form.js";
import { countText, timeText, typeText } from "./format.js";
import { fetchExample, isDynamic, shapeParameter } from "./inputs.js";
import { layerTable, passTable } from "./reports.js";
import { describeCulprit, describeRun } from "./results.js";
import { runItems, runTable, runTensors } from "./runs.js";
import { Workspace } from "./workspace.js";

const workspace = new Workspace(loadPasses);
const chat = new Chat();
const form = new Form(runModel);
const openTurn = turns();
const runTurn = turns();
const passesTurn = turns();
let models = [];
let model;
let usualShapes;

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

async function loadPasses(query) {
  const isLatest = passesTurn();
  try {
    const { passes } = await get("graph/passes", [["model", model.name], ...query]);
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
  showNoLayers("Run the model to time its layers.");
  document.body.dataset.task = model.task ?? "";
  byId("run").disabled = false;
  chooseReport("");
  form.open(model, example);
  chat.open(model);
  usualShapes = shapeParameters((port) => example.inputs.get(port.name).shape);
  workspace.open(model, usualShapes);
  loadPasses(usualShapes);
}

// For the dynamic inputs, as query parameters.
function shapeParameters(shapeFor) {
  return model.inputs.filter(isDynamic).flatMap((port) => {
    const given = shapeFor(port);
    return given?.length ? [shapeParameter(port.name, given)] : [];
  });
}

function showNoLayers(reason) {
  show(byId("summary"));
  show(byId("layers"), html("p", { class: "muted" }, reason));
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
  const shapes = shapeParameters((port) => run.shapes.get(port.name));
  workspace.setRun(run, shapes);
  if (shapes.length) loadPasses(shapes);
}

async function startRun(table) {
  const chosen = model;
  if (table) return runTable(chosen, table);
  const { fields, file } = await form.read();
  const request = { model: chosen.name, ...fields };
  return fields.inputs ? runTensors(chosen, request) : runItems(chosen, request, file);
}

async function runModel(table) {
  const isLatest = runTurn();
  byId("run").disabled = true;
  try {
    const run = await startRun(table);
    if (!isLatest()) return;
    const showValue = (name) => workspace.showValue(name);
    show(byId("results"), describeRun(run));
    showNoLayers("Timing the layers…");
    const timing = await run.timing;
    if (!isLatest()) return;
    if (timing.layers) {
      if (timing.first_non_finite !== null) {
        byId("results").prepend(describeCulprit(timing.first_non_finite, showValue));
      }
      showLayers({ ...timing, request: run.request });
    } else {
      showNoLayers(timing.reason);
      workspace.setRun(null, usualShapes);
    }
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

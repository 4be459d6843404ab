// What a run gave: the top classes with their saliency, the other outputs, and the curl line.
import { curlLine } from "./api.js";
import { download, html, link, problem, section, show, turns } from "./dom.js";
import { percentText, typeText } from "./format.js";
import { isFloat } from "./inputs.js";
import { bar } from "./reports.js";
import { drawSaliency } from "./saliency.js";
import { describeTensor } from "./tensor-view.js";

const TOP = 5;
const LONGEST_INLINE_BODY = 4000;
const classNames = new Map(); // by model, from a file that the user chose

const isScores = (tensor) =>
  isFloat(tensor?.datatype) &&
  tensor.data.length > 1 &&
  tensor.shape.filter((dim) => dim !== 1).length === 1 &&
  tensor.shape.at(-1) > 1 &&
  tensor.data.every(Number.isFinite);

// Scores that are not yet probabilities go through a softmax.
function topClasses({ data }) {
  const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
  const ranked = [...data.keys()].sort((a, b) => data[b] - data[a]);
  const areShares = data[ranked.at(-1)] >= 0 && Math.abs(total(data) - 1) < 1e-3;
  const weights = areShares ? data : data.map((score) => Math.exp(score - data[ranked[0]]));
  const sum = total(weights);
  return ranked.slice(0, TOP).map((index) => ({ index, share: weights[index] / sum }));
}

function describeClasses(run, output, tensor) {
  const { model } = run;
  const input = run.image?.name ?? model.inputs.find((port) => isFloat(port.datatype))?.name;
  const list = html("div", { class: "classes" });
  const figure = html("div");
  const turn = turns();
  const top = topClasses(tensor);
  let explained = null;

  async function explain(index) {
    const isLatest = turn();
    explained = index;
    render();
    const drawn = await drawSaliency(run, input, output, index).catch(problem);
    if (isLatest()) show(figure, drawn);
  }

  function render() {
    const configured = Object.hasOwn(model.labels, output) ? model.labels[output] : null;
    const names = classNames.get(model.name) ?? configured ?? tensor.labels ?? [];
    const nameOf = (index) => String(names[index] ?? "") || `class ${index}`;
    const row = ({ index, share }) =>
      html(
        "button",
        {
          disabled: input === undefined,
          title: input !== undefined && "Show the saliency of this class",
          "aria-pressed": String(index === explained),
          onclick: () => explain(index),
        },
        html("span", {}, nameOf(index)),
        bar(share),
        html("span", { class: "numeric" }, percentText(share)),
      );
    show(list, top.map(row));
  }

  async function readNames({ target }) {
    if (!target.files.length) return;
    classNames.set(model.name, (await target.files[0].text()).split(/\r?\n/));
    render();
  }

  if (run.image) explain(top[0].index);
  else render();
  const chooser = html("input", { type: "file", class: "unseen", onchange: readNames });
  const title = "A text file with one name on each line";
  return [
    figure,
    list,
    html("label", { class: "link small", title }, "Name the classes…", chooser),
  ];
}

function describeRequest(request) {
  const body = JSON.stringify(request);
  const isInline = body.length <= LONGEST_INLINE_BODY;
  const line = html("pre", { id: "curl" }, curlLine("infer", isInline ? body : "@request.json"));
  const copy = () => {
    getSelection().selectAllChildren(line);
    navigator.clipboard?.writeText(line.textContent);
  };
  const save = !isInline && link("Save request.json", () => download("request.json", body));
  return section(
    "The same request",
    line,
    html("p", { class: "actions" }, link("Copy", copy), save),
  );
}

// `showValue` gets the name of a value to find in the graph.
export function describeRun(run, showValue) {
  const outputs = Object.entries(run.outputs);
  const scores = outputs.find(([, tensor]) => isScores(tensor))?.[1];
  const culprit = run.first_non_finite;
  return [
    culprit !== null &&
      html(
        "p",
        { class: "problem" },
        "The first NaN or infinity is in ",
        link(culprit, () => showValue(culprit)),
      ),
    outputs.map(([name, tensor]) =>
      html(
        "section",
        { class: "output" },
        html("h4", {}, name, html("span", { class: "muted" }, tensor?.data && typeText(tensor))),
        tensor === scores
          ? describeClasses(run, name, tensor)
          : describeTensor(tensor, { brief: true }),
      ),
    ),
    describeRequest(run.request),
  ];
}

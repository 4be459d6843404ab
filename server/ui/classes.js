// The best classes as bars. A click on one explains it.
import { html, show, styled } from "./dom.js";
import { Explainer } from "./explain.js";
import { numberText, percentText } from "./format.js";
import { isFloat } from "./inputs.js";
import { bar } from "./reports.js";

const TOP = 5;
const classNames = new Map(); // by model, from a file that the user chose

export const isScores = (tensor) =>
  isFloat(tensor?.datatype) &&
  tensor.data.length > 1 &&
  tensor.shape.filter((dim) => dim !== 1).length === 1 &&
  tensor.shape.at(-1) > 1 &&
  tensor.data.every(Number.isFinite);

const ranking = (data) => [...data.keys()].sort((a, b) => data[b] - data[a]);

// A classical model may give decision scores, which are no shares of anything.
export const areShares = (labels) => labels.every(({ score }) => score >= 0 && score <= 1);

// `attributes` gives those of a label's row.
function labelRows(labels, attributes) {
  const hasBars = areShares(labels);
  return labels.map((one) =>
    html(
      "button",
      attributes(one),
      html("span", {}, one.label),
      hasBars ? bar(one.score) : html("span"),
      html("span", { class: "numeric" }, (hasBars ? percentText : numberText)(one.score)),
    ),
  );
}

export function smallPicture({ canvas }) {
  const ratio = Math.min(Math.max(canvas.width / canvas.height, 0.25), 4);
  const figure = styled(html("figure", {}, canvas), { "--ratio": ratio });
  return html("div", { class: "pictures" }, figure);
}

// Each of `top` has a `score`, the `options` that explain it, and a `label` or else an `index`.
function describeClasses(run, top) {
  const { model, picture, request } = run;
  const canExplain = !request.inputs || model.inputs.some((port) => isFloat(port.datatype));
  const list = html("div", { class: "classes" });
  const explainer = new Explainer(run, () => explain(explained ?? top[0]));
  let explained = null;

  function nameOf({ index, label }) {
    const names = index !== undefined && classNames.get(model.name);
    return String((names ? names[index] : label) ?? "") || `class ${index}`;
  }

  function explain(one) {
    explained = one;
    render();
    explainer.explain(one.options, nameOf(one));
  }

  function render() {
    const attributes = ({ one }) => ({
      disabled: !canExplain,
      title: canExplain && "Explain this class",
      "aria-pressed": String(one === explained),
      onclick: () => explain(one),
    });
    const named = top.map((one) => ({ one, score: one.score, label: nameOf(one) }));
    show(list, labelRows(named, attributes));
  }

  async function readNames({ target }) {
    if (!target.files.length) return;
    classNames.set(model.name, (await target.files[0].text()).split(/\r?\n/));
    render();
  }

  render();
  const chooser = html("input", { type: "file", class: "unseen", onchange: readNames });
  const title = "A text file with one name on each line";
  return [
    picture && smallPicture(picture),
    list,
    top.some(({ label }) => label === undefined) &&
      html("label", { class: "link small", title }, "Name the classes…", chooser),
    canExplain && explainer.element,
  ];
}

// Of an output, whose scores go through a softmax unless they are probabilities already.
export function describeScores(run, output) {
  const { data, labels } = run.outputs[output];
  const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
  const ranked = ranking(data);
  const isFinal = data[ranked.at(-1)] >= 0 && Math.abs(total(data) - 1) < 1e-3;
  const weights = isFinal ? data : data.map((score) => Math.exp(score - data[ranked[0]]));
  const sum = total(weights);
  const names = Object.hasOwn(run.model.labels, output) ? run.model.labels[output] : labels;
  const classAt = (index) => ({
    index,
    label: names?.[index],
    score: weights[index] / sum,
    options: { value: output, target: index },
  });
  return describeClasses(run, ranked.slice(0, TOP).map(classAt));
}

// Of a result. The best is left to the daemon, since two classes may have one label.
export function describeLabels(run, { labels }) {
  const classAt = ({ label, score }, place) => ({
    ...(run.picture && /^\d+$/.test(label) ? { index: Number(label) } : { label }),
    score,
    options: place ? { target: label } : {},
  });
  return describeClasses(run, labels.map(classAt));
}

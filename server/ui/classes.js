// The best classes as bars, with the saliency of the one that is picked.
import { html, note, problem, show, styled, turns } from "./dom.js";
import { numberText, percentText } from "./format.js";
import { isFloat } from "./inputs.js";
import { bar } from "./reports.js";
import { scoreOutput } from "./runs.js";
import { drawSaliency } from "./saliency.js";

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
function labelRows(labels, attributes = () => ({ disabled: true })) {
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

// Canvases side by side at one height. A caption may be left out.
export function pictures(...figures) {
  const figure = ([canvas, caption]) =>
    styled(html("figure", {}, canvas, caption && html("figcaption", {}, caption)), {
      "--ratio": Math.min(Math.max(canvas.width / canvas.height, 0.25), 4),
    });
  return html("div", { class: "pictures" }, figures.map(figure));
}

// Each of `top` has its `index` in the output, a `score`, and maybe a `label`.
function describeExplained(run, output, top) {
  const { model, picture } = run;
  const floats = model.inputs.filter((port) => isFloat(port.datatype));
  const input = floats.find((port) => !picture || port.name !== "pixel_mask")?.name;
  const list = html("div", { class: "classes" });
  const alone = () => picture && pictures([picture.canvas]);
  const figure = html("div", {}, alone());
  const turn = turns();
  let explained = null;

  async function explain(index) {
    const isLatest = turn();
    explained = index;
    render();
    await run.timing; // which a gradient would disturb
    if (!isLatest()) return;
    try {
      const heat = await drawSaliency(run, input, output, index);
      const figures = picture ? [[picture.canvas, "Picture"]] : [];
      if (isLatest()) show(figure, pictures(...figures, [heat, "Saliency"]));
    } catch (error) {
      const isOff = error.cause === 403;
      const words = isOff ? note("No saliency: gradients are switched off.") : problem(error);
      if (isLatest()) show(figure, alone(), words);
    }
  }

  function render() {
    const names = classNames.get(model.name);
    const named = top.map((one) => ({
      ...one,
      label: String((names ? names[one.index] : one.label) ?? "") || `class ${one.index}`,
    }));
    const attributes = ({ index }) => ({
      disabled: input === undefined,
      title: input !== undefined && "Show the saliency of this class",
      "aria-pressed": String(index === explained),
      onclick: () => explain(index),
    });
    show(list, labelRows(named, attributes));
  }

  async function readNames({ target }) {
    if (!target.files.length) return;
    classNames.set(model.name, (await target.files[0].text()).split(/\r?\n/));
    render();
  }

  if (picture && input !== undefined) explain(top[0].index);
  else render();
  const chooser = html("input", { type: "file", class: "unseen", onchange: readNames });
  const title = "A text file with one name on each line";
  return [
    figure,
    list,
    top.some(({ label }) => label === undefined) &&
      html("label", { class: "link small", title }, "Name the classes…", chooser),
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
  const classAt = (index) => ({ index, label: names?.[index], score: weights[index] / sum });
  return describeExplained(run, output, ranked.slice(0, TOP).map(classAt));
}

// Of a result. Its labels are in the order of their scores, which gives each one's index.
export function describeLabels(run, { labels }) {
  const output = scoreOutput(run.model);
  const data = run.picture && run.outputs?.[output].data;
  if (!(data?.length >= labels.length)) {
    const list = html("div", { class: "classes" }, labelRows(labels));
    return [run.picture && pictures([run.picture.canvas]), list];
  }
  const ranked = ranking(data);
  const classAt = ({ label, score }, place) => ({
    index: ranked[place],
    label: label === String(ranked[place]) ? undefined : label,
    score,
  });
  return describeExplained(run, output, labels.map(classAt));
}

// Entities in their text, boxes over their picture, embeddings, and the answers to a table.
import { areShares } from "./classes.js";
import { download, facts, html, link, note, show, styled, svg } from "./dom.js";
import { Explainer } from "./explain.js";
import { countText, numberText, percentText } from "./format.js";
import { LEAST_THRESHOLD } from "./item-fields.js";
import { bar } from "./reports.js";
import { sortableTable } from "./table.js";

const HUES = [258, 150, 320, 55, 200, 90, 10, 290];
const MOST_OUTPUT_COLUMNS = 8;

// Returns a function that gives an element the colour of a label.
function colouring(found) {
  const labels = [...new Set(found.map(({ label }) => label))];
  const hueOf = (label) => HUES[labels.indexOf(label) % HUES.length];
  return (element, label) => styled(element, { "--hue": hueOf(label) });
}

export function describeEntities(text, entities) {
  const points = Array.from(text); // as the offsets count
  const between = (start, end) => points.slice(start, end).join("");
  const coloured = colouring(entities);
  let done = 0;
  // Two entities overlap where a tokenizer splits a character into bytes.
  const parts = entities.map(({ label, score, start, end }) => {
    const [before, own] = [between(done, start), between(Math.max(done, start), end)];
    done = Math.max(done, end);
    const tag = html("small", {}, label);
    const title = `${label} ${percentText(score)}`;
    return [before, coloured(html("mark", { title }, html("span", {}, own), tag), label)];
  });
  return html("p", { class: "entities", dir: "auto" }, parts, between(done));
}

function boxElement({ label, box }, { width, height }) {
  const [x0, y0, x1, y1] = box.map((at, i) =>
    Math.min(Math.max(Number(at) / (i % 2 ? height : width), 0), 1),
  );
  // A label lies above its box if there is room, and grows towards the picture's middle.
  const place = ["box", y0 < 0.06 && "at-top", x0 > 0.7 && "at-right"].filter(Boolean).join(" ");
  const tag = html("span", {}, label);
  const sides = { left: x0, top: y0, width: x1 - x0, height: y1 - y0 };
  const percents = Object.entries(sides).map(([side, share]) => [side, `${100 * share}%`]);
  return styled(html("div", { class: place }, tag), Object.fromEntries(percents));
}

const thresholds = new Map(); // by model, as the user left them

// `boxes` are all those above the least threshold. `changed` gets the threshold, at once too.
export function describeBoxes({ model, picture }, boxes, changed) {
  const coloured = colouring(boxes);
  const [overlay, list] = [html("div"), html("div", { class: "classes found" })];
  const shown = html("output", { class: "numeric" });
  const usual = model.metadata.task === "detect" ? 0.25 : 0.5;
  const range = { type: "range", min: LEAST_THRESHOLD, max: 0.99, step: 0.01 };
  const value = thresholds.get(model.name) ?? usual;
  const slider = html("input", { id: "threshold", ...range, value, oninput: render });

  function row({ label, score, box }, drawn) {
    const point = (isOn) => () => drawn.classList.toggle("pointed", isOn);
    const [on, off] = [point(true), point(false)];
    const events = { onpointerenter: on, onfocus: on, onpointerleave: off, onblur: off };
    return html(
      "button",
      { title: box.map(Math.round).join(", "), ...events },
      html("span", {}, label),
      bar(score),
      html("span", { class: "numeric" }, percentText(score)),
    );
  }

  function render() {
    const threshold = slider.valueAsNumber;
    thresholds.set(model.name, threshold);
    const kept = boxes.filter(({ score }) => Math.fround(score) > threshold);
    const drawn = kept.map((box) => coloured(boxElement(box, picture), box.label));
    const rows = kept.map((box, i) => coloured(row(box, drawn[i]), box.label));
    show(overlay, drawn.toReversed()); // the best on top
    show(list, rows.length ? rows : note("Nothing scores above the threshold."));
    show(shown, threshold.toFixed(2));
    changed(threshold);
  }

  render();
  const scene = html("div", { class: "scene" }, picture.canvas, overlay);
  return [
    styled(scene, { "--ratio": picture.width / picture.height }),
    html("label", { class: "threshold" }, "Threshold", slider, shown),
    list,
  ];
}

const dot = (a, b) => a.reduce((sum, number, i) => sum + number * b[i], 0);
const lengthOf = (vector) => Math.sqrt(dot(vector, vector));

// A bar up or down for each dimension. A few are often far larger than the rest, and are cut off.
function strip(vector) {
  const scale = (3 * lengthOf(vector)) / Math.sqrt(vector.length);
  const bars = vector.map((number, i) => `M${i} 0v${-number / scale || 0}h1V0z`);
  return svg(
    "svg",
    { class: "strip", viewBox: `0 -1 ${vector.length} 2`, preserveAspectRatio: "none" },
    svg("path", { d: bars.join("") }),
  );
}

export function describeEmbeddings(results) {
  const vectors = results.map(({ embedding }) => embedding.map(Number));
  const [a, b] = vectors;
  const cosine = b && dot(a, b) / (lengthOf(a) * lengthOf(b));
  return [
    vectors.map(strip),
    facts([
      b && ["cosine", html("b", { id: "cosine" }, cosine.toFixed(4))],
      ["length", vectors.map((vector) => numberText(lengthOf(vector))).join(" and ")],
    ]),
  ];
}

function resultColumns(results) {
  if (!results[0].labels) {
    const first = (row) => results[row].embedding.slice(0, 4).map(numberText).join(", ");
    return [{ title: "Embedding", value: first }];
  }
  const best = (row) => results[row].labels[0];
  const hasShares = results.every(({ labels }) => areShares(labels));
  const cell = (row) =>
    hasShares ? [percentText(best(row).score), bar(best(row).score)] : numberText(best(row).score);
  return [
    { title: "Label", value: (row) => best(row).label },
    { title: "Score", numeric: true, value: (row) => best(row).score, cell },
  ];
}

function outputColumns(outputs, count) {
  const columns = Object.entries(outputs).flatMap(([name, tensor]) => {
    const width = tensor?.shape?.[0] === count ? tensor.data.length / count : 0;
    return Array.from({ length: Math.min(width, MOST_OUTPUT_COLUMNS) }, (_, i) => {
      const value = (row) => tensor.data[row * width + i];
      const title = width > 1 ? `${name}[${i}]` : name;
      const numeric = tensor.datatype !== "BYTES";
      return { title, numeric, value, cell: (row) => numberText(value(row)) };
    });
  });
  return columns.slice(0, MOST_OUTPUT_COLUMNS);
}

export const rowCount = ({ results, outputs }) =>
  results?.length ?? Object.values(outputs)[0]?.shape?.[0] ?? 0;

export function describeTable(run) {
  const { results, outputs, ignored } = run;
  const rows = Array.from({ length: rowCount(run) }, (_, i) => i);
  const columns = [
    { title: "Row", numeric: true, value: (row) => row + 1 },
    ...(results ? resultColumns(results) : outputColumns(outputs, rows.length)),
  ];
  const save = () => download("results.json", JSON.stringify({ results, outputs }));
  const leftOut = (names, noun) =>
    names?.length > 0 && note(`Ignored ${countText(names.length, noun)}: ${names.join(", ")}`);
  let picked = 0;
  const which = html("span", { class: "muted small" }, "the first row, or click another");
  const explain = (row) => {
    picked = row;
    show(which, `row ${row + 1}, against the file's rows`);
    explainer.explain({ row, count: rows.length });
  };
  const explainer = new Explainer(run, () => explain(picked), which);
  const canExplain = !results?.[0].embedding;
  return [
    html("div", { class: "rows" }, sortableTable(columns, rows, canExplain && explain)),
    leftOut(ignored?.columns, "column"),
    leftOut(ignored?.lines, "line"),
    html("p", { class: "actions" }, link("Save results.json", save)),
    canExplain && explainer.element,
  ];
}

// The tables of layers and of passes.
import { html } from "./dom.js";
import { numberText, percentText, shapeText, timeText } from "./format.js";
import { plainName } from "./operators.js";
import { sortableTable } from "./table.js";

const text = (title, value) => ({ title, value });
const number = (title, value, format = numberText) => ({
  title,
  value,
  numeric: true,
  cell: (row) => format(value(row)),
});

function placeColumn(rows) {
  const places = new Map(rows.map((row, i) => [row, i + 1]));
  return number("#", (row) => places.get(row));
}

export function bar(share) {
  const filled = html("i");
  filled.style.width = `${100 * share}%`;
  return html("span", { class: "bar" }, filled);
}

export function layerTable({ layers, us }, picked) {
  const slowest = layers.reduce((most, layer) => Math.max(most, layer.us), 0);
  const time = (layer) => layer.us;
  const columns = [
    placeColumn(layers),
    text("Layer", (layer) => layer.name),
    text("Operators", (layer) => plainName(layer.op).replaceAll("+", " + ")),
    text("Kernel", (layer) => layer.kernel),
    text("Shape", (layer) => (layer.datatype ? shapeText(layer.shape) : "")),
    number("Time", time, timeText),
    number("Share", time, (own) => [percentText(own / us), bar(own / slowest)]),
    number(
      "GFLOP/s",
      (layer) => layer.gflops,
      (speed) => (speed ? speed.toFixed(1) : ""),
    ),
    number("Min", (layer) => layer.min),
    number("Max", (layer) => layer.max),
    number("Mean", (layer) => layer.mean),
    number(
      "NaN, Inf",
      (layer) => layer.nan_count + layer.inf_count,
      (count) => count > 0 && html("b", { class: "alarm" }, numberText(count)),
    ),
  ];
  return sortableTable(columns, layers, picked);
}

export function passTable(passes, picked) {
  const columns = [
    placeColumn(passes),
    text("Pass", (pass) => pass.name),
    text("Runs", (pass) => (!pass.ran ? "off" : pass.phase === "load" ? "at load" : "per shape")),
    number("Level", (pass) => pass.level),
    number("Time", (pass) => pass.ms * 1e3, timeText),
    number("IR nodes before", (pass) => pass.nodes_before),
    number("After", (pass) => pass.nodes_after),
    number(
      "Change",
      (pass) => pass.nodes_after - pass.nodes_before,
      (change) => (change > 0 ? `+${change}` : change < 0 ? `−${-change}` : ""),
    ),
  ];
  return sortableTable(columns, passes, picked);
}

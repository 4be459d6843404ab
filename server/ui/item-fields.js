// The form's fields for a text, a picture and a row. Each reader gives a part of a request, in
// `fields`, and the `file` that it came from.
import { byId, html, show } from "./dom.js";
import { countText } from "./format.js";
import { base64Of } from "./image.js";

export const LEAST_THRESHOLD = 0.05;

const isReranker = ({ task, outputs }) =>
  task === "classification" && outputs.some(({ shape }) => shape?.length === 1 || shape?.[1] === 1);

function textHints(model) {
  if (isReranker(model)) return ["A query", "A passage"];
  if (model.task === "embedding") return ["A text", "Another, to compare (optional)"];
  if (model.task === "token-classification") return ["A text"];
  return ["A text", "The second of a pair (optional)"];
}

// What is not a plain number goes as it was typed, for the daemon to read or refuse.
function cellValue(text, { datatype }) {
  if (datatype === "BYTES") return text || null;
  const word = text.trim();
  if (!word) return null;
  return Number.isFinite(Number(word)) && String(Number(word)) === word ? Number(word) : word;
}

export class ItemFields {
  #model;
  #cells = [];
  #picture = null;

  open(model) {
    this.#model = model;
    const [first, second] = textHints(model);
    byId("text").placeholder = first;
    byId("second-text").placeholder = second ?? "";
    byId("second-text").classList.toggle("absent", !second);
    const columns = model.columns ?? [];
    const isList = columns.length > 1 && columns.every((c) => !c.name && c.datatype !== "BYTES");
    const cellFor = ({ datatype }) => html("input", { placeholder: datatype });
    this.#cells = isList ? [] : columns.map(cellFor);
    const field = (cell, i) => {
      const name = columns[i].name ?? `column ${i + 1}`;
      return html("label", { class: "field" }, html("span", { title: name }, name), cell);
    };
    show(byId("columns"), this.#cells.map(field));
    byId("values").classList.toggle("absent", !isList);
    byId("values").placeholder = `${countText(columns.length, "value")}, with commas between`;
    byId("values").value = "";
  }

  setPicture(file) {
    this.#picture = file;
    show(byId("image-name"), file.name);
  }

  text() {
    const first = byId("text").value.toWellFormed();
    const second = textHints(this.#model)[1] && byId("second-text").value.toWellFormed();
    if (!first) throw new Error("Type a text first.");
    const both = this.#model.task === "embedding" ? [first, second] : [[first, second]];
    return { fields: { text: second ? both : first } };
  }

  async image() {
    // The daemon says why it takes no picture, whichever is sent.
    if (!this.#model.accepts.includes("images")) return { fields: { images: [] } };
    if (!this.#picture) throw new Error("Choose, drop or paste an image first.");
    const file = this.#picture;
    const options = this.#model.task === "detection" && { threshold: LEAST_THRESHOLD };
    return { fields: { images: await base64Of(file), ...options }, file };
  }

  row() {
    const { columns } = this.#model;
    const texts = this.#cells.length
      ? this.#cells.map((cell) => cell.value)
      : byId("values")
          .value.replace(/^[\s[]+|[\s\]]+$/g, "")
          .split(/ *[,;\t]\s*|\s+/);
    const values = texts.map((text, i) => cellValue(text, columns[i] ?? {}));
    if (values.every((value) => value === null)) {
      throw new Error("Fill in a row, or choose a CSV file, first.");
    }
    const named = () => Object.fromEntries(columns.map(({ name }, i) => [name, values[i]]));
    return { fields: { rows: [columns[0].name ? named() : values] } };
  }
}

// The form that makes a request: a text, a picture or a row; or tensors, generated or in JSON.
import { byId, choice, html, problem, show, turns } from "./dom.js";
import { elementCount } from "./format.js";
import { takesImage } from "./image.js";
import { fetchExample, generate, parseInputs, parseShape, shapeParameter } from "./inputs.js";
import { ItemFields } from "./item-fields.js";

const LARGEST_EXAMPLE = 512;

const isTable = ({ name, type }) => /\.[ct]sv$/i.test(name) || type === "text/csv";

// Almost any model of a matrix takes rows, but they are offered first only if made for people.
function usualMode({ accepts, columns, generation, task }) {
  if (generation) return "chat";
  if (accepts.includes("text")) return "text";
  if (accepts.includes("images")) return "image";
  return columns?.[0].name && (task || columns.length > 1) ? "row" : "generated";
}

export class Form {
  #model;
  #example;
  #mode;
  #turn = turns();
  #items = new ItemFields();
  #shapeFields = new Map();
  #edited = new Set(); // the ports whose shapes the user has typed
  #chooseMode = choice(byId("modes"), (mode) => {
    this.#mode = document.body.dataset.mode = mode;
    if (mode === "chat") show(byId("results"));
    for (const part of byId("try").querySelectorAll("[data-modes]")) {
      part.hidden = !part.dataset.modes.split(" ").includes(mode);
    }
  });

  // `submitted` is called when the user wants a run, with any CSV file to run on.
  constructor(submitted) {
    this.submitted = submitted;
    byId("try").addEventListener("submit", (event) => {
      event.preventDefault();
      submitted();
    });
    byId("try").addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
      if (key === "Enter" && (ctrlKey || metaKey) && target.matches("textarea")) submitted();
    });
    byId("modes").addEventListener("click", ({ target }) => {
      if (target.value === "image" && !this.#model.accepts.includes("images")) submitted();
    });
    for (const chooser of [byId("image-file"), byId("table-file")]) {
      chooser.addEventListener("change", () => {
        this.#take(chooser.files[0], chooser === byId("table-file"));
        chooser.value = "";
      });
    }
    addEventListener("dragover", (event) => event.preventDefault());
    addEventListener("drop", (event) => {
      const [file] = event.dataTransfer.files;
      if (file || !event.target.matches("input, textarea")) event.preventDefault();
      this.#take(file);
    });
    addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // Office programs copy a picture along with their text.
      const isTyping = types.includes("text/plain") && event.target.matches("input, textarea");
      if (!files.length || isTyping) return;
      event.preventDefault();
      this.#take(Object.assign(files[0], { wasPasted: true }));
    });
  }

  #exampleOf(port) {
    return this.#example.inputs.get(port.name);
  }

  open(model, example) {
    this.#model = model;
    this.#example = example;
    this.#edited.clear();
    const isDynamic = ({ shape, map }) => !map && !shape?.every(Number.isInteger);
    const fieldFor = (port) =>
      html("input", {
        value: this.#exampleOf(port).shape.join("×"),
        oninput: () => this.#edited.add(port),
        onchange: () => this.#followEdits().catch(() => {}), // a run tells what is wrong
      });
    this.#shapeFields = new Map(
      model.inputs.filter(isDynamic).map((port) => [port, fieldFor(port)]),
    );
    show(
      byId("shapes"),
      [...this.#shapeFields].map(([port, field]) =>
        html("label", { class: "field" }, html("span", { title: port.name }, port.name), field),
      ),
    );
    const line = (port) => {
      const { shape } = this.#exampleOf(port);
      const isSmall = elementCount(shape) <= LARGEST_EXAMPLE;
      const tensor = isSmall ? generate(port, this.#exampleOf(port)) : { shape, data: [] };
      return `  ${JSON.stringify(port.name)}: ${JSON.stringify(tensor)}`;
    };
    byId("json").value = `{\n${model.inputs.map(line).join(",\n")}\n}`;
    this.#items.open(model);
    // A cache of three heads has the shape of a picture.
    const looksLikeImage = (port) =>
      model.task !== "generation" && takesImage(port, this.#exampleOf(port).shape);
    const isOffered = {
      chat: Boolean(model.generation), // a decoder without a tokenizer has none
      text: model.accepts.includes("text"),
      image: model.accepts.includes("images") || model.inputs.some(looksLikeImage),
      row: model.accepts.includes("rows"),
    };
    for (const button of byId("modes").children) button.hidden = isOffered[button.value] === false;
    show(byId("modes").firstElementChild, model.generation?.chat ? "Chat" : "Continue");
    this.#chooseMode(usualMode(model));
    byId("try").hidden = false;
  }

  async #take(file, asTable = false) {
    if (!file || !this.#model) return;
    const { accepts } = this.#model;
    try {
      if (asTable || isTable(file)) {
        if (accepts.includes("rows")) this.#chooseMode("row");
        this.submitted(file);
        return;
      }
      if (/\.json$/i.test(file.name)) {
        byId("json").value = await file.text();
        this.#chooseMode("json");
      } else if (file.type === "text/plain" && accepts.includes("text")) {
        byId("text").value = await file.text();
        this.#chooseMode("text");
      } else {
        if (byId("modes").querySelector("[value=image]").hidden) {
          throw new Error("This model has no input that takes an image.");
        }
        this.#items.setPicture(file);
        this.#chooseMode("image");
      }
      this.submitted();
    } catch (error) {
      show(byId("results"), problem(error));
    }
  }

  #shapeOf(port) {
    const field = this.#shapeFields.get(port);
    return field ? parseShape(field.value, port.name) : port.shape;
  }

  // The shapes that the user has left alone are made to suit the others.
  async #followEdits() {
    const fields = this.#shapeFields;
    const tensors = [...this.#edited].filter((port) => port.datatype);
    if (!tensors.length) return;
    const shapes = tensors.map((port) => shapeParameter(port.name, this.#shapeOf(port)));
    const isLatest = this.#turn();
    const example = await fetchExample(this.#model, shapes);
    if (fields !== this.#shapeFields || !isLatest()) return;
    this.#example = example;
    for (const [port, field] of fields) {
      if (!this.#edited.has(port)) field.value = this.#exampleOf(port).shape.join("×");
    }
  }

  // Returns the `fields` of a request, and for a picture its `file`. Throws what is wrong.
  async read() {
    if (this.#mode === "text") return this.#items.text();
    if (this.#mode === "image") return this.#items.image();
    if (this.#mode === "row") return this.#items.row();
    if (this.#mode === "json") {
      return { fields: { inputs: parseInputs(byId("json").value, this.#model) } };
    }
    await this.#followEdits();
    const entries = this.#model.inputs.map((port) => [
      port.name,
      generate(port, { ...this.#exampleOf(port), shape: this.#shapeOf(port) }),
    ]);
    return { fields: { inputs: Object.fromEntries(entries) } };
  }
}

// The form that makes a request: generated inputs, JSON, or an image.
import { byId, choice, html, problem, show, turns } from "./dom.js";
import { elementCount } from "./format.js";
import { pictureToTensor, readPicture, takesImage } from "./image.js";
import { fetchExample, generate, parseInputs, parseShape, shapeParameter } from "./inputs.js";

const LARGEST_EXAMPLE = 512;

export class Form {
  #model;
  #example;
  #mode;
  #turn = turns();
  #picture = null;
  #shapeFields = new Map();
  #edited = new Set(); // the ports whose shapes the user has typed
  #chooseMode = choice(byId("modes"), (mode) => {
    this.#mode = mode;
    for (const part of byId("try").querySelectorAll("[data-modes]")) {
      part.hidden = !part.dataset.modes.includes(mode);
    }
  });

  // `submitted` is called when the user wants a run.
  constructor(submitted) {
    this.submitted = submitted;
    byId("try").addEventListener("submit", (event) => {
      event.preventDefault();
      submitted();
    });
    byId("image-file").addEventListener("change", ({ target }) => {
      this.#take(target.files[0]);
      target.value = "";
    });
    addEventListener("dragover", (event) => event.preventDefault());
    addEventListener("drop", (event) => {
      event.preventDefault();
      this.#take(event.dataTransfer.files[0]);
    });
  }

  get #imagePort() {
    return this.#model.inputs.find((port) => takesImage(port, this.#exampleOf(port).shape));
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
    byId("image-mode").disabled = !this.#imagePort;
    this.#chooseMode("generated");
    byId("try").hidden = false;
  }

  async #take(file) {
    if (!file || !this.#model) return;
    try {
      if (/\.json$/i.test(file.name)) {
        byId("json").value = await file.text();
        this.#chooseMode("json");
      } else {
        if (!this.#imagePort) throw new Error("This model has no input that takes an image.");
        this.#picture = await readPicture(file);
        show(byId("image-name"), file.name);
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

  // Returns the inputs, and for an image its input's name and a canvas. Throws what is wrong.
  async read() {
    if (this.#mode === "json") return { inputs: parseInputs(byId("json").value, this.#model) };
    await this.#followEdits();
    const imagePort = this.#mode === "image" && this.#imagePort;
    if (imagePort && !this.#picture) throw new Error("Choose or drop an image first.");
    let image;
    const entries = this.#model.inputs.map((port) => {
      const shape = this.#shapeOf(port);
      if (port !== imagePort) {
        return [port.name, generate(port, { ...this.#exampleOf(port), shape })];
      }
      const made = pictureToTensor(this.#picture, port, shape, byId("normalisation").value);
      image = { name: port.name, canvas: made.canvas };
      return [port.name, made.tensor];
    });
    return { inputs: Object.fromEntries(entries), image };
  }
}

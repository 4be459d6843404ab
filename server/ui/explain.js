// The Explain button under an answer: what it asks the daemon, and where the reply goes.
import { post, postForm } from "./api.js";
import { describeFeatures, describeHeat, describeInputs, describeWords } from "./attributions.js";
import { choice, html, note, problem, show, turns } from "./dom.js";

const BACKGROUND_ROWS = 100;
const METHODS = { gradcam: "Grad-CAM", saliency: "Saliency", integrated: "Integrated" };
const backgrounds = new Map(); // CSV files, by model

// A line end between quotes is inside a cell.
const recordsOf = async (file) => (await file.text()).match(/(?:"[^"]*"|[^\r\n])+/g) ?? [];

// Evenly spaced, since files are often sorted. The first record may be the header.
async function sampleOf(file) {
  const records = await recordsOf(file);
  const stride = Math.max(1, Math.ceil((records.length - 1) / BACKGROUND_ROWS));
  return `${records.filter((_, i) => i % stride === 0).join("\n")}\n`;
}

async function askOfFile(run, { row, count }, background) {
  const records = await recordsOf(run.file);
  const headers = records.length - count;
  if (run.ignored?.lines.length || headers < 0 || headers > 1) {
    throw new Error("Some of the file's lines are no rows, so type this row in to explain it.");
  }
  const own = [...records.slice(0, headers), records[headers + row], ""].join("\n");
  const csv = (text) => new Blob([text], { type: "text/csv" });
  return postForm("explain", { ...run.request, rows: csv(own), background: csv(background) });
}

async function ask(run, options) {
  const { request, model } = run;
  const file = (run.isTable || request.rows) && backgrounds.get(model.name);
  const background = file ? await sampleOf(file) : undefined;
  if (run.isTable) return askOfFile(run, options, background);
  return post("explain", { ...request, ...options, background, overlay: Boolean(run.picture) });
}

function describeReply(run, { results: [result] }, name) {
  if (result.tokens) return describeWords([run.request.text].flat(2), result, name);
  if (result.features) return describeFeatures(result, name);
  return result.png ? describeHeat(run.picture, result, name) : describeInputs(result, name);
}

export class Explainer {
  #run;
  #method;
  #turn = turns();
  #shown = html("div");
  #button = html("button", { class: "primary", onclick: () => this.first() }, "Explain");
  #methods = html(
    "div",
    { class: "choice", role: "group", "aria-label": "Method", hidden: "" },
    Object.entries(METHODS).map(([value, text]) => html("button", { value }, text)),
  );
  #markMethod = choice(this.#methods, () => {});

  // `first` is what the button does, if that is more than to explain the daemon's own choice.
  // Any `remark` stands beside it.
  constructor(run, first = () => this.explain({}), remark = null) {
    this.#run = run;
    this.first = first;
    if (run.isTable) backgrounds.set(run.model.name, run.file);
    this.#methods.addEventListener("click", ({ target }) => {
      if (!target.value) return;
      this.#method = target.value;
      first();
    });
    const beside = run.request.rows ? this.#backgroundChooser() : remark;
    const actions = html("div", { class: "actions" }, this.#button, this.#methods, beside);
    this.element = html("div", { class: "explanation" }, actions, this.#shown);
  }

  #backgroundChooser() {
    const { name } = this.#run.model;
    const shown = html("span");
    const rename = () => {
      const file = backgrounds.get(name);
      show(shown, file ? `against ${file.name}` : "Choose background rows…");
    };
    const onchange = ({ target: { files } }) => {
      if (!files.length) return;
      backgrounds.set(name, files[0]);
      rename();
      this.first();
    };
    rename();
    const input = html("input", { type: "file", class: "unseen", accept: ".csv,.tsv", onchange });
    const title = `A CSV file of usual rows, of which about ${BACKGROUND_ROWS} are compared with`;
    return html("label", { class: "link small", title }, shown, input);
  }

  // `options` are keys of the request, or for a file its `row` and `count`. `name` is the target's.
  async explain(options, name) {
    const run = this.#run;
    const isLatest = this.#turn();
    this.element.setAttribute("aria-busy", true);
    if (!this.#shown.hasChildNodes()) show(this.#shown, note("Explaining…"));
    await run.timing; // which a gradient would disturb
    try {
      const reply = isLatest() && (await ask(run, { ...options, method: this.#method }));
      const parts = reply && (await describeReply(run, reply, name ?? reply.results[0].label));
      if (!isLatest()) return;
      show(this.#shown, parts);
      this.#markMethod(reply.method);
      this.#methods.hidden = !run.picture;
      this.#button.hidden = Boolean(run.picture);
    } catch (error) {
      if (!isLatest()) return;
      const off = error.cause === 403 && note("No explanation: gradients are switched off.");
      show(this.#shown, off || problem(error));
    }
    this.element.removeAttribute("aria-busy");
    this.element.scrollIntoView({ block: "nearest" });
  }
}

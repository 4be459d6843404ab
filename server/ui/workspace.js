// The two panes, the search across them, and the panel about what is selected.
import { describeCard } from "./details.js";
import { byId, choice, html, show } from "./dom.js";
import { Pane } from "./pane.js";

// One step of one sequence.
const CACHED_FORM = [["form", "cached"]];

export class Workspace {
  #run = null;
  #model;
  #shapes = [];
  #isCached = false;
  #matches = [];
  #matchShown = -1;
  #stage = html("select", { id: "stage", "aria-label": "Stage", onchange: () => this.#load() });
  #imported = new Pane(byId("imported"), html("h2", {}, "Imported"), this.#select.bind(this));
  #optimized = new Pane(byId("optimized"), this.#stage, this.#select.bind(this));
  #panes = [this.#imported, this.#optimized];
  #choosePanes = choice(byId("layouts"), (shown) => (byId("panes").dataset.shown = shown));
  #chooseColour = choice(byId("colours"), (colour) => {
    byId("heat-legend").hidden = colour !== "time";
    for (const pane of this.#panes) pane.view.repaint(colour === "time");
  });
  #chooseForm = choice(byId("forms"), (form) => this.#setForm(form === "cached"));

  // `formChanged` gets the query parameters that select the form now shown.
  constructor(formChanged) {
    this.formChanged = formChanged;
    this.#choosePanes(innerWidth < 1000 ? "imported" : "both");
    byId("search").addEventListener("input", () => this.#search());
    byId("search").addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.#showMatch(shiftKey ? -1 : 1);
    });
    addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#select();
      if (event.key !== "/" || event.target.matches("input, textarea")) return;
      event.preventDefault();
      byId("search").select();
    });
  }

  // `shapes` bind dynamic inputs, as query parameters.
  open(model, shapes) {
    this.#model = model;
    this.#isCached = false;
    byId("forms").hidden = !model.generation?.cached;
    this.setPasses([]);
    this.setRun(null, shapes);
  }

  setRun(run, shapes) {
    this.#run = run;
    this.#shapes = shapes;
    this.#chooseForm("file");
  }

  // A run is of the file's form, and says nothing about the other.
  get #runShown() {
    return this.#isCached ? null : this.#run;
  }

  #setForm(isCached) {
    if (isCached !== this.#isCached) this.formChanged(isCached ? CACHED_FORM : this.#shapes);
    this.#isCached = isCached;
    const run = this.#runShown;
    byId("by-time").disabled = !run;
    this.#chooseColour(run ? "time" : "operator");
    for (const pane of this.#panes) pane.setLayers(run?.layers ?? []);
    this.#load();
  }

  setPasses(passes) {
    const names = [...new Set(passes.map((pass) => pass.name).reverse())].reverse();
    const chosen = passes.length ? this.#stage.value : "optimized";
    show(
      this.#stage,
      html("option", { value: "optimized" }, "Optimised"),
      names.map((name) => html("option", { value: `after:${name}` }, `After ${name}`)),
    );
    this.#stage.value = chosen;
  }

  showPass(name) {
    this.#stage.value = `after:${name}`;
    this.#reveal(this.#optimized);
    this.#load();
  }

  showLayer(layer) {
    const pane = this.#optimized.isShown ? this.#optimized : this.#imported;
    const cards = pane.view.graph.cards.filter((card) => card.layers.includes(layer));
    this.#select(pane, cards[0], true);
  }

  showValue(name) {
    const makes = (card) => [card.node, ...(card.results ?? [])].some((node) => node.name === name);
    this.#reveal(this.#imported);
    this.#select(this.#imported, this.#imported.view.graph.cards.find(makes), true);
  }

  #showOrigin(name) {
    this.#reveal(this.#imported);
    this.#select(this.#imported, this.#imported.cardsFrom([name]).at(-1), true);
  }

  #reveal(pane) {
    if (!pane.isShown) this.#choosePanes("both");
  }

  async #load() {
    this.#select();
    const query = (stage, shapes) => [
      ["model", this.#model.name],
      ["stage", stage],
      ...(this.#isCached ? CACHED_FORM : shapes),
    ];
    await Promise.all([
      // Until there is a run, the dimensions keep the names that the file gives them.
      this.#imported.load(this.#model, query("imported", this.#run ? this.#shapes : [])),
      this.#optimized.load(this.#model, query(this.#stage.value, this.#shapes)),
    ]);
    this.#search();
  }

  // The other pane follows, to what came from the same ONNX nodes.
  #select(pane, card, reveal = false) {
    const actions = { close: () => this.#select(), showOrigin: (name) => this.#showOrigin(name) };
    byId("details").hidden = !card;
    show(byId("details"), card && describeCard(card, pane, this.#runShown, actions));
    for (const each of this.#panes) {
      if (each === pane) each.view.select(card ? [card] : [], reveal);
      else each.view.select(each.cardsFrom(card?.origin), true);
    }
  }

  #search() {
    const text = byId("search").value.trim().toLowerCase();
    this.#matches = this.#panes.flatMap((pane) => pane.find(text).map((card) => ({ pane, card })));
    this.#matchShown = -1;
    show(
      byId("matches"),
      text && `${this.#matches.filter(({ pane }) => pane.isShown).length} found`,
    );
  }

  #showMatch(step) {
    const matches = this.#matches.filter(
      ({ pane, card }) => pane.isShown && pane.view.found.has(card),
    );
    if (!matches.length) return;
    this.#matchShown = (Math.max(this.#matchShown + step, -1) + matches.length) % matches.length;
    const { pane, card } = matches[this.#matchShown];
    show(byId("matches"), `${this.#matchShown + 1} of ${matches.length}`);
    this.#select(pane, card, true);
  }
}

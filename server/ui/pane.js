// One stage of a model: fetches its listing, and lets the user step into its subgraphs.
import { get } from "./api.js";
import { buildCards, cardMatches } from "./cards.js";
import { html, link, problem, show, turns } from "./dom.js";
import { countText } from "./format.js";
import { GraphView } from "./graph-view.js";
import { attachLayers } from "./timing.js";

export class Pane {
  #nodes = [];
  #trail = [];
  #layers = [];
  #resultNames = [];
  #isImported = false;
  #query = "";
  #turn = turns();
  #crumbs = html("nav");
  #count = html("span", { class: "count" });
  #notice = html("div", { class: "notice" });

  // `picked` gets the pane and a card of it, or no card.
  constructor(element, heading, picked) {
    this.element = element;
    this.picked = picked;
    this.view = new GraphView((card) => picked(this, card));
    const header = html("header", {}, heading, this.#crumbs, this.#count);
    show(element, header, this.view.element, this.#notice);
  }

  get isInSubgraph() {
    return this.#trail.length > 1;
  }

  get isShown() {
    return this.element.offsetWidth > 0;
  }

  async load(model, query) {
    const text = JSON.stringify([model.version, query]);
    if (text === this.#query) return;
    this.#query = text;
    const isLatest = this.#turn();
    this.view.open();
    show(this.#count);
    show(this.#notice, "Loading…");
    try {
      const { nodes, stage } = await get("graph/nodes", query);
      if (!isLatest()) return;
      this.#nodes = nodes;
      // The nodes of another form are not the file's.
      this.#isImported = stage === "imported" && !new Map(query).has("form");
      this.#resultNames = model.outputs.map((output) => output.name);
      this.#open([{ title: "model", fn: nodes.at(-1) }]);
      show(this.#notice);
    } catch (error) {
      if (!isLatest()) return;
      this.#query = "";
      show(this.#notice, problem(error));
    }
  }

  enter(title, fn) {
    this.#walk([...this.#trail, { title, fn }]);
  }

  #walk(trail) {
    this.#open(trail);
    this.picked(this);
  }

  #open(trail) {
    this.#trail = trail;
    const graph = buildCards(
      this.#nodes,
      trail.at(-1).fn,
      this.isInSubgraph ? [] : this.#resultNames,
      this.#isImported,
    );
    attachLayers(graph.cards, this.#layers);
    this.view.open(graph);
    const crumb = ({ title }, i) => link(title, () => this.#walk(trail.slice(0, i + 1)));
    show(this.#crumbs, this.isInSubgraph && trail.map(crumb));
    show(this.#count, countText(graph.cards.filter((card) => !card.kind).length, "node"));
  }

  setLayers(layers) {
    this.#layers = layers;
    attachLayers(this.view.graph.cards, layers);
    this.view.repaint();
  }

  // The cards that came from any of these ONNX nodes.
  cardsFrom(origin) {
    const names = new Set(origin);
    return this.view.graph.cards.filter((card) => card.origin.some((name) => names.has(name)));
  }

  // Marks the cards that hold the text, and returns them.
  find(text) {
    const { nodes, cards } = this.view.graph;
    const found = text ? cards.filter((card) => cardMatches(nodes, card, text)) : [];
    this.view.found = new Set(found);
    this.view.refresh();
    return found;
  }
}

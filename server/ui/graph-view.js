// Shows one graph. Only the cards in the window are in the document, so size costs little.
import { html, show, svg } from "./dom.js";
import { drawCard, drawEdge, drawFromAfar, measureCard } from "./drawing.js";
import { layOut } from "./layout.js";
import { Viewport } from "./viewport.js";

const SMALLEST_READABLE_SCALE = 0.28;
const OVERSCAN = 200;
const MOST_EDGES = 300;
const EMPTY = { nodes: [], cards: [], edges: [] };

// Makes `parent` hold the elements of exactly these items.
function reconcile(parent, mounted, items, draw) {
  const wanted = new Set(items);
  for (const [item, element] of mounted) {
    if (!wanted.has(item) && mounted.delete(item)) element.remove();
  }
  for (const item of items) {
    if (!mounted.has(item)) mounted.set(item, parent.appendChild(draw(item)));
  }
}

// Thousands of edges through the window would be slow to paint and show nothing.
function nearestEdges(edges, x, y) {
  if (edges.length <= MOST_EDGES) return edges;
  const away = (card) => Math.abs(card.x - x) + Math.abs(card.y - y);
  const distance = ({ from, to }) => Math.min(away(from), away(to)) + (away(from) + away(to)) / 100;
  return edges.sort((a, b) => distance(a) - distance(b)).slice(0, MOST_EDGES);
}

export class GraphView {
  graph = EMPTY;
  selected = new Set();
  found = new Set();
  #byTime = false;
  #frame = 0;
  #mountedCards = new Map();
  #mountedEdges = new Map();
  #edges = svg("g");
  #cards = svg("g");
  #afar = svg("g", { class: "afar" });
  #world = svg("g", { class: "world" }, this.#afar, this.#edges, this.#cards);
  #map = svg("svg", { class: "map", preserveAspectRatio: "none", "aria-hidden": true });
  #thumb = svg("rect", { class: "thumb" });

  // `picked` gets the card that was clicked, or undefined for the background.
  constructor(picked) {
    const canvas = svg("svg", { class: "canvas", tabindex: 0, "aria-label": "Graph" }, this.#world);
    this.viewport = new Viewport(
      canvas,
      () => this.refresh(),
      (target) => picked(this.graph.cards[target.closest("[data-card]")?.dataset.card]),
    );
    const button = (sign, title, onclick) =>
      html("button", { title, "aria-label": title, onclick }, sign);
    const tools = html(
      "div",
      { class: "zoom" },
      button("+", "Zoom in", () => this.viewport.zoom(1.4)),
      button("−", "Zoom out", () => this.viewport.zoom(1 / 1.4)),
      button("Fit", "Show the whole graph", () => this.viewport.fit()),
    );
    for (const type of ["pointerdown", "pointermove"]) {
      this.#map.addEventListener(type, (event) => event.buttons && this.#jump(event));
    }
    this.element = html("div", { class: "view" }, canvas, this.#map, tools);
  }

  #jump(event) {
    this.#map.setPointerCapture(event.pointerId);
    const { top, height } = this.#map.getBoundingClientRect();
    const y = ((event.clientY - top) / height) * this.viewport.content.height;
    const distance = (card) => Math.abs(card.y - y);
    const nearest = this.graph.cards.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const { left, right } = this.viewport.window;
    const isInSight = nearest.x > left && nearest.x < right;
    this.viewport.centre(isInSight ? (left + right) / 2 : nearest.x, y);
  }

  open(graph = EMPTY) {
    this.graph = graph;
    this.selected = new Set();
    this.found = new Set();
    if (graph.cards.length) {
      graph.cards.forEach(measureCard);
      const size = layOut(graph.cards, graph.edges);
      const first = graph.cards.find((card) => card.y === 0);
      this.#map.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
      this.viewport.open(size, first.x + first.width / 2);
    }
    this.repaint();
  }

  #colourOf = (card) =>
    this.#byTime && !card.kind ? `heat-${card.heat ?? 0}` : `family-${card.family}`;

  // After the cards' times have changed, or the way to colour them.
  repaint(byTime = this.#byTime) {
    this.#byTime = byTime;
    const { cards, edges } = this.graph;
    reconcile(this.#cards, this.#mountedCards, []);
    show(
      this.#afar,
      svg("path", { class: "line", d: edges.map((edge) => edge.path).join("") }),
      drawFromAfar(cards, this.#colourOf, (c) => `M${c.x} ${c.y}h${c.width}v${c.height}H${c.x}z`),
    );
    show(
      this.#map,
      drawFromAfar(cards, this.#colourOf, (c) => `M${c.x} ${c.y + c.height / 2}h${c.width}`),
      this.#thumb,
    );
    this.refresh();
  }

  select(cards, reveal) {
    this.selected = new Set(cards);
    const [card] = cards;
    if (card && reveal) {
      const scale = this.viewport.scale < 0.6 ? 1 : this.viewport.scale;
      this.viewport.centre(card.x + card.width / 2, card.y + card.height / 2, scale);
    }
    this.refresh();
  }

  refresh() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#render();
    });
  }

  #render() {
    const { x, y, scale, content } = this.viewport;
    const { left, top, right, bottom } = this.viewport.window;
    const isNear = scale >= SMALLEST_READABLE_SCALE;
    const spans = (from, to) => isNear && to > top - OVERSCAN && from < bottom + OVERSCAN;
    const cards = this.graph.cards.filter(
      (c) =>
        spans(c.y, c.y + c.height) && c.x + c.width > left - OVERSCAN && c.x < right + OVERSCAN,
    );
    const passing = this.graph.edges.filter((edge) => spans(edge.from.y, edge.to.y));
    const edges = nearestEdges(passing, (left + right) / 2, (top + bottom) / 2);
    reconcile(this.#cards, this.#mountedCards, cards, drawCard);
    reconcile(this.#edges, this.#mountedEdges, edges, drawEdge);
    for (const [card, element] of this.#mountedCards) {
      const marks = [
        this.selected.has(card) && "selected",
        this.found.has(card) && "found",
        card.nonFinite && "non-finite",
      ];
      element.setAttribute(
        "class",
        ["card", this.#colourOf(card), ...marks.filter(Boolean)].join(" "),
      );
    }
    for (const [{ from, to }, element] of this.#mountedEdges) {
      element.classList.toggle("selected", this.selected.has(from) || this.selected.has(to));
    }
    const isAllInSight = !this.graph.cards.length || (top <= 0 && bottom >= content.height);
    this.#map.classList.toggle("absent", isAllInSight && isNear);
    this.#afar.classList.toggle("absent", isNear);
    this.#world.setAttribute(
      "transform",
      `translate(${Math.round(x)} ${Math.round(y)}) scale(${scale})`,
    );
    const thumb = { y: top, width: content.width, height: bottom - top };
    for (const [name, value] of Object.entries(thumb)) this.#thumb.setAttribute(name, value);
  }
}

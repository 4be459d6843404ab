// The size and the SVG of a card and of an edge. style.css has the colours.
import { svg } from "./dom.js";
import { clipped, timeText } from "./format.js";

const HEAD = 26;
const ROW = 16;
const PAD = 10;
const MOST_ROWS = 6;
const RADIUS = 6;

const ruler = document.createElement("canvas").getContext("2d");
const widths = new Map();

function widthOf(text, font) {
  const key = font + text;
  if (!widths.has(key)) {
    ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
    widths.set(key, ruler.measureText(text).width);
  }
  return widths.get(key);
}

const headingOf = (card) => clipped(card.title, 48);

function rowsOf({ rows }) {
  const hidden = rows.length - MOST_ROWS + 1;
  const shown = hidden > 1 ? [...rows.slice(0, MOST_ROWS - 1), ["", `${hidden} more`]] : rows;
  return shown.map(([role, text]) => [role, clipped(text, 30)]);
}

export function measureCard(card) {
  const rows = rowsOf(card);
  const widest = Math.max(
    widthOf(headingOf(card), "600 12px") + (card.kind ? 8 : 0),
    ...rows.map(([role, text]) => widthOf(`${role}    ${text}`, "11px")),
  );
  card.width = 2 * Math.ceil(Math.max(widest, 36) / 2 + PAD);
  card.height = HEAD + (rows.length && rows.length * ROW + 7);
}

function headPath({ width, height }) {
  const corner = (dx, dy) => `a${RADIUS} ${RADIUS} 0 0 1 ${dx * RADIUS} ${dy * RADIUS}`;
  const top = `M0 ${RADIUS}${corner(1, -1)}H${width - RADIUS}${corner(1, 1)}`;
  if (height > HEAD) return `${top}V${HEAD}H0z`;
  return `${top}V${HEAD - RADIUS}${corner(-1, 1)}H${RADIUS}${corner(-1, -1)}z`;
}

export function drawCard(card) {
  const { width, height } = card;
  const text = (kind, x, y, words) => svg("text", { class: kind, x, y }, words);
  return svg(
    "g",
    { transform: `translate(${card.x} ${card.y})`, "data-card": card.index },
    svg("title", {}, card.node.name ?? card.title),
    svg("rect", { class: "body", width, height, rx: card.kind ? HEAD / 2 : RADIUS }),
    !card.kind && svg("path", { class: "head", d: headPath(card) }),
    text("heading", width / 2, 17, headingOf(card)),
    rowsOf(card).map(([role, words], i) => [
      text("role", PAD, HEAD + 15 + i * ROW, role),
      text("operand", width - PAD, HEAD + 15 + i * ROW, words),
    ]),
    card.label && text("shape-label", width / 2 + 6, height + 14, clipped(card.label, 40)),
    card.us > 0 && text("time-label", width / 2 - 6, height + 14, timeText(card.us)),
  );
}

export const drawEdge = (edge) =>
  svg(
    "g",
    {},
    svg("path", { class: "line", d: edge.path }),
    svg("path", { class: "tip", d: `M${edge.endX} ${edge.to.y}l-3.2 -6.5h6.4z` }),
  );

// From afar, all cards of one colour are one path.
export function drawFromAfar(cards, colourOf, outline) {
  return [...Map.groupBy(cards, colourOf)]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([colour, group]) => svg("path", { class: colour, d: group.map(outline).join("") }));
}

// A layered drawing of an acyclic graph, from the top down, in time close to linear.
// Boxes are put in rows, ordered to cross few edges, and placed by layout-align.js.
import { placeAcross } from "./layout-align.js";

const ROW_GAP = 34;
const STEM = 14; // an edge leaves its row straight down, past the labels
const SWEEPS = 8;
// Past this many bends in all, the longest edges are drawn straight, behind the boxes.
const MOST_BENDS = 20_000;

// Each box goes as high as it can, then sinks to its first user unless that lengthens more edges.
function assignRows(count, edges) {
  const row = new Int32Array(count);
  const fanIn = new Int32Array(count);
  const users = Array.from(row, () => []);
  for (const { from, to } of edges) {
    users[from.index].push(to.index);
    fanIn[to.index]++;
  }
  for (let i = 0; i < count; i++) {
    for (const user of users[i]) row[user] = Math.max(row[user], row[i] + 1);
  }
  const leadsBack = new Uint8Array(count); // to a value that others use too
  for (let i = 0; i < count; i++) {
    for (const user of users[i]) leadsBack[user] |= leadsBack[i] || users[i].length > 1;
  }
  for (let i = count - 1; i >= 0; i--) {
    if (users[i].length && (!leadsBack[i] || users[i].length > fanIn[i])) {
      row[i] = users[i].reduce((first, user) => Math.min(first, row[user]), Infinity) - 1;
    }
  }
  return row;
}

// An edge passes each row between its ends at a bend. The edges out of one box share their bends,
// so a value that many layers use is one line with branches.
function threadEdges(boxes, edges, row) {
  const vertex = (at, width, box) => ({ row: at, width, box, up: [], down: [], bends: [] });
  const join = (above, below) => {
    above.down.push(below);
    below.up.push(above);
  };
  const vertices = boxes.map((box, i) => vertex(row[i], box.width, box));
  const span = ({ from, to }) => row[to.index] - row[from.index] - 1;
  const routes = [];
  let spare = MOST_BENDS;
  for (const edge of edges.toSorted((a, b) => span(a) - span(b))) {
    const source = vertices[edge.from.index];
    const target = vertices[edge.to.index];
    const route = { edge, source, target, last: source };
    routes.push(route);
    if (span(edge) - source.bends.length > spare) continue;
    for (; source.bends.length < span(edge); spare--) {
      const bend = vertex(source.row + source.bends.length + 1, 0, null);
      join(source.bends.at(-1) ?? source, bend);
      source.bends.push(bend);
    }
    route.last = source.bends.at(-1) ?? source;
    join(route.last, target);
  }
  return { vertices, routes };
}

// Depth first from the results, so that operands start out from left to right.
function fillRows(vertices) {
  const rows = [];
  const stack = vertices.filter((vertex) => !vertex.down.length).reverse();
  while (stack.length) {
    const vertex = stack.pop();
    if (vertex.place !== undefined) continue;
    vertex.place = (rows[vertex.row] ??= []).push(vertex) - 1;
    for (const above of vertex.up.toReversed()) stack.push(above);
  }
  return rows.filter(Boolean);
}

// Inversions between each row and the next, counted with a Fenwick tree.
function countCrossings(rows) {
  let crossings = 0;
  for (let r = 1; r < rows.length; r++) {
    const tree = new Int32Array(rows[r].length + 1);
    let seen = 0;
    for (const { down } of rows[r - 1]) {
      for (const { place } of down) {
        crossings += seen;
        for (let i = place + 1; i > 0; i -= i & -i) crossings -= tree[i];
      }
      for (const { place } of down) {
        for (let i = place + 1; i < tree.length; i += i & -i) tree[i]++;
      }
      seen += down.length;
    }
  }
  return crossings;
}

const renumber = (row) => row.forEach((vertex, place) => (vertex.place = place));

// Those with no neighbour on that side keep their places.
function sortByNeighbours(row, side) {
  const movable = row.filter((vertex) => vertex[side].length);
  for (const vertex of movable) {
    vertex.pull = vertex[side].reduce((sum, other) => sum + other.place, 0) / vertex[side].length;
  }
  movable.sort((a, b) => b.pull - a.pull || b.place - a.place);
  row.forEach((vertex, place) => (row[place] = vertex[side].length ? movable.pop() : vertex));
  renumber(row);
}

function untangle(rows) {
  const snapshot = () => ({ rows: rows.map((row) => [...row]), crossings: countCrossings(rows) });
  let best = snapshot();
  for (let sweep = 0; sweep < SWEEPS && best.crossings; sweep++) {
    const [order, side] = sweep % 2 ? [rows.toReversed(), "down"] : [rows, "up"];
    for (const row of order) sortByNeighbours(row, side);
    const now = snapshot();
    if (now.crossings < best.crossings) best = now;
  }
  best.rows.forEach(renumber);
  return best.rows;
}

// A gap grows with the sideways travel of the edges in it, which keeps their slopes readable.
function placeDown(rows) {
  let y = 0;
  for (const row of rows) {
    const height = row.reduce((most, { box }) => Math.max(most, box?.height ?? 0), 0);
    let travel = 0;
    for (const vertex of row) {
      Object.assign(vertex, { top: y, bottom: y + height + STEM });
      if (vertex.box) Object.assign(vertex.box, { x: vertex.x - vertex.width / 2, y });
      for (const below of vertex.down) travel = Math.max(travel, Math.abs(below.x - vertex.x));
    }
    y += height + ROW_GAP + Math.min(Math.round(1.3 * Math.sqrt(travel)), 80);
  }
  return y - ROW_GAP;
}

function curve(x0, y0, x1, y1) {
  const middle = (y0 + y1) / 2;
  return x0 === x1 ? `V${y1}` : `V${y0}C${x0} ${middle} ${x1} ${middle} ${x1} ${y1}`;
}

// Edges enter a box side by side, in the order in which they arrive.
function traceRoutes(routes) {
  for (const [target, arriving] of Map.groupBy(routes, (route) => route.target)) {
    const step = Math.min(14, (target.width - 16) / arriving.length);
    arriving.sort((a, b) => a.last.x - b.last.x);
    const straight = arriving.findIndex(({ last }) => last.x === target.x);
    const reach = Math.max(straight, arriving.length - 1 - straight) * step;
    const fits = straight >= 0 && reach < target.width / 2 - 6;
    const centre = fits ? straight : (arriving.length - 1) / 2;
    arriving.forEach(({ edge, source, last }, i) => {
      let path = `M${source.x} ${source.top + source.box.height}`;
      for (let at = source, k = 0; at !== last; at = source.bends[k++]) {
        const next = source.bends[k];
        if (next.x !== at.x) path += curve(at.x, at.bottom, next.x, next.top);
      }
      edge.endX = target.x + (i - centre) * step;
      edge.path = path + curve(last.x, last.bottom, edge.endX, target.top - 5);
    });
  }
}

// Boxes are {index, width, height} in topological order, and edges {from, to}. Gives each box its
// x and y, and each edge an SVG path that ends at endX, just above its box. Returns the size.
export function layOut(boxes, edges) {
  const { vertices, routes } = threadEdges(boxes, edges, assignRows(boxes.length, edges));
  const rows = untangle(fillRows(vertices));
  const width = placeAcross(rows);
  const height = placeDown(rows);
  traceRoutes(routes);
  return { width, height };
}

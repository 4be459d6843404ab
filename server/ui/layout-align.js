// Places ordered rows from left to right, after Brandes and Köpf: vertices are lined up with a
// median neighbour into vertical blocks, in each of four directions, and the results averaged.

const ROUNDS = 10;
const SNAP = 24; // a smaller sidestep looks like a mistake

const gapBetween = (a, b) =>
  (a.width + b.width) / 2 + (a.box && b.box ? 28 : a.box || b.box ? 24 : 12);

// Notes the edges that cross a link between two bends. They yield, so long edges stay straight.
function markYielding(rows) {
  for (const row of rows) {
    const linkOf = (vertex) => (!vertex.box && !vertex.up[0].box ? vertex.up[0].place : null);
    for (const [order, sign] of [
      [row, 1],
      [row.toReversed(), -1],
    ]) {
      let bound = -Infinity;
      for (const vertex of order) {
        if (linkOf(vertex) !== null) bound = sign * linkOf(vertex);
        for (const above of vertex.up) {
          if (sign * above.place < bound) (vertex.yields ??= new Set()).add(above);
        }
      }
    }
  }
}

function formBlocks(rows, side, sign) {
  const blocks = [];
  for (const row of rows) {
    let reached = -Infinity;
    for (const vertex of row) {
      const others = vertex[side].toSorted((a, b) => sign * (a.place - b.place));
      const middle = (others.length - 1) / 2;
      const partner = [others[Math.floor(middle)], others[Math.ceil(middle)]].find(
        (other) =>
          other &&
          sign * other.place > reached &&
          !vertex.yields?.has(other) &&
          !other.yields?.has(vertex),
      );
      if (partner) reached = sign * partner.place;
      else blocks.push({ x: 0, after: [], waiting: 0 });
      vertex.block = partner ? partner.block : blocks.at(-1);
    }
  }
  return blocks;
}

// Packs the blocks to one side, then lets each close up to those beyond it.
function packBlocks(rows, blocks) {
  for (const row of rows) {
    for (let i = 1; i < row.length; i++) {
      row[i - 1].block.after.push([row[i].block, gapBetween(row[i - 1], row[i])]);
      row[i].block.waiting++;
    }
  }
  const order = blocks.filter((block) => !block.waiting);
  for (const block of order) {
    for (const [next, gap] of block.after) {
      next.x = Math.max(next.x, block.x + gap);
      if (!--next.waiting) order.push(next);
    }
  }
  for (const block of order.reverse()) {
    const room = block.after.reduce(
      (least, [next, gap]) => Math.min(least, next.x - gap),
      Infinity,
    );
    if (room < Infinity) block.x = room;
  }
}

// Runs of vertices that stand in one vertical line, with their neighbours outside it.
function findStrands(vertices) {
  const strands = [];
  for (const vertex of vertices) {
    const above = vertex.up.find((other) => other.x === vertex.x);
    vertex.strand = above?.strand ?? strands[strands.push({ members: [], ties: [] }) - 1];
    vertex.strand.members.push(vertex);
  }
  for (const { up, down, strand } of vertices) {
    for (const other of up.concat(down)) if (other.strand !== strand) strand.ties.push(other);
  }
  return strands;
}

// The average leaves slack, so each strand moves towards its neighbours as far as there is room.
function tighten(rows, vertices) {
  for (const row of rows) {
    row.forEach((vertex, i) => Object.assign(vertex, { left: row[i - 1], right: row[i + 1] }));
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { members, ties } of findStrands(vertices)) {
      if (!ties.length) continue;
      const xs = ties.map((tie) => tie.x).sort((a, b) => a - b);
      const middle = (xs.length - 1) / 2;
      const [low, high] = [xs[Math.floor(middle)], xs[Math.ceil(middle)]];
      let x = Math.min(Math.max(members[0].x, low), high);
      if (Math.abs(x - low) < SNAP || Math.abs(x - high) < SNAP)
        x = x - low < high - x ? low : high;
      for (const member of members) {
        if (member.left) x = Math.max(x, member.left.x + gapBetween(member.left, member));
        if (member.right) x = Math.min(x, member.right.x - gapBetween(member, member.right));
      }
      for (const member of members) member.x = x;
    }
  }
}

// Sets x, the centre, of every vertex. Returns the width of the whole.
export function placeAcross(rows) {
  const vertices = rows.flat();
  markYielding(rows);
  for (const vertex of vertices) vertex.x = 0;
  for (const side of ["up", "down"]) {
    for (const sign of [1, -1]) {
      const turned = (side === "up" ? rows : rows.toReversed()).map((row) =>
        sign > 0 ? row : row.toReversed(),
      );
      packBlocks(turned, formBlocks(turned, side, sign));
      for (const vertex of vertices) vertex.x += (sign * vertex.block.x) / 4;
    }
  }
  tighten(rows, vertices);
  const left = vertices.reduce((least, { x, width }) => Math.min(least, x - width / 2), Infinity);
  for (const vertex of vertices) vertex.x = Math.round(vertex.x - left);
  return vertices.reduce((most, { x, width }) => Math.max(most, x + width / 2), 0);
}

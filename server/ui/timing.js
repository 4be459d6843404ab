// Relates the layers of a run to the cards of a graph.

const HEAT_STEPS = 6;

function indexBy(cards, keysOf) {
  const index = new Map();
  for (const card of cards) {
    for (const key of keysOf(card)) {
      if (!index.has(key)) index.set(key, []);
      index.get(key).push(card);
    }
  }
  return index;
}

// Gives each card the `layers` that compute it and a `heat`. A layer's time, `us`, goes to just one
// card, so that the times in a drawing add up. That of a subgraph goes to its If, Loop or Scan.
export function attachLayers(cards, layers) {
  const operators = cards.filter((card) => !card.kind);
  const nameOf = (card) => card.node.name ?? card.origin[0];
  const byOrigin = indexBy(operators, (card) => card.origin.concat(card.inside));
  const byLook = indexBy(operators, (card) => [
    `${card.calls.map((call) => call.op).join("+")} ${nameOf(card)}`,
  ]);
  for (const card of cards) Object.assign(card, { layers: [], us: 0 });
  for (const layer of layers) {
    const sharing = byLook.get(`${layer.op} ${layer.name}`) ?? [
      ...new Set(layer.origin.flatMap((name) => byOrigin.get(name) ?? [])),
    ];
    for (const card of sharing) card.layers.push(layer);
    const owner = sharing.find((card) => card.family === "layer") ?? sharing[0];
    if (owner) owner.us += layer.us;
  }
  const slowest = cards.reduce((most, card) => Math.max(most, card.us), 0);
  for (const card of cards) {
    card.heat = card.us && Math.ceil(HEAT_STEPS * (card.us / slowest) ** 0.7);
    card.nonFinite = card.layers.some(
      (layer) => layer.name === nameOf(card) && layer.nan_count + layer.inf_count > 0,
    );
  }
}

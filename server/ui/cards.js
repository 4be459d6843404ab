// Turns one Function of a /graph/nodes listing into the cards and edges that are drawn.
// Constants become rows of the cards that use them.
import { shapeText, typeText, valueText } from "./format.js";
import { familyOf, operandName, plainName } from "./operators.js";

// What the Function computes, in post order, without entering the Functions inside it.
function callsOf(nodes, fn) {
  const seen = new Set([fn.body]);
  for (const id of seen) {
    for (const arg of nodes[id].args ?? []) if (arg !== null) seen.add(arg);
  }
  return [...seen]
    .sort((a, b) => a - b)
    .map((id) => nodes[id])
    .filter((node) => node.kind === "Call");
}

const membersOf = (nodes, call) =>
  call.op === "Fused"
    ? callsOf(nodes, nodes[call.args[0]]).flatMap((member) => membersOf(nodes, member))
    : [call];

// The ONNX nodes in a Call's subgraphs, at any depth.
const originsInside = (nodes, call) =>
  call.args
    .filter((id) => call.op !== "Fused" && nodes[id]?.kind === "Function")
    .flatMap((id) => callsOf(nodes, nodes[id]))
    .flatMap((inner) => inner.origin.concat(originsInside(nodes, inner)));

export const operandsOf = (nodes, call) =>
  call.args.flatMap((id, index) =>
    id === null ? [] : [{ role: operandName(call.op, index), node: nodes[id] }],
  );

function titleOf(ops) {
  if (ops.length <= 4) return ops.join(" + ");
  return `${ops.slice(0, 3).join(" + ")} + ${ops.length - 3} more`;
}

// In the tail of a fused node, the operator says more than its name for the operand. Where a node
// of the file became several Calls, the constants with no name are not the file's.
function rowsOf(nodes, call, isInTail, onlyNamed) {
  return operandsOf(nodes, call).flatMap(({ role: name, node }) => {
    const role = isInTail && /^(Add|Sub|Mul|Div|Pow)$/.test(call.op) ? call.op : name;
    if (node.kind === "Function") return [[role, "subgraph"]];
    if (node.kind !== "Constant" || (onlyNamed && !node.name)) return [];
    const isShort = node.value?.length > 0 && node.value.length <= 5;
    return [[role, isShort ? `= ${valueText(node.value)}` : shapeText(node.shape)]];
  });
}

function labelOf(value) {
  if (value.shape === undefined) return typeText(value);
  return value.shape?.some((dim) => dim !== null) ? shapeText(value.shape) : "";
}

// As imported, a card is a node of the file, whatever Calls that became. Otherwise it is a Call.
function groupsOf(calls, isImported) {
  if (!isImported || !calls.every((call) => call.onnx_node)) return calls.map((call) => [call]);
  return [...Map.groupBy(calls, (call) => call.onnx_node.id)]
    .sort(([a], [b]) => a - b)
    .map(([, group]) => group);
}

// A card has `node`, the value that it makes, and `calls`, the operators that it stands for.
export function buildCards(nodes, fn, resultNames, isImported) {
  const cards = [];
  const edges = [];
  const cardOf = new Map();

  function add(node, fields) {
    const card = { index: cards.length, node, calls: [], origin: [], rows: [], ...fields };
    cards.push(card);
    return card;
  }

  function connect(ids, to) {
    const sources = new Set();
    for (const id of ids) {
      const value = nodes[id];
      const from = cardOf.get(value?.kind === "TupleGetItem" ? value.args[0] : id);
      if (!from || from === to || sources.has(from)) continue;
      sources.add(from);
      // The edges of a card share one label, so results of different shapes get none.
      from.label = (from.label ?? labelOf(value)) === labelOf(value) ? labelOf(value) : "";
      edges.push({ from, to });
    }
  }

  fn.params.forEach((id, index) => {
    const title = nodes[id].name ?? `parameter ${index}`;
    cardOf.set(id, add(nodes[id], { title, family: "port", kind: "Input" }));
  });
  for (const group of groupsOf(callsOf(nodes, fn), isImported)) {
    const last = group.at(-1);
    const calls = group.flatMap((call) => membersOf(nodes, call));
    const ops = calls.map((member) => plainName(member.op));
    const fileOp = isImported && last.onnx_node?.op;
    const named = group.filter((call) => call.name);
    const card = add(last, {
      title: last.op === "EnsembleStep" ? last.origin[0] : fileOp || titleOf(ops),
      family: familyOf(fileOp ? [fileOp] : ops),
      fileOp,
      origin: last.origin,
      inside: group.flatMap((call) => originsInside(nodes, call)),
      calls,
      rows: calls.flatMap((member, i) => rowsOf(nodes, member, i > 0, group.length > 1)),
      results: named.some((call) => call !== last) ? named : undefined,
    });
    for (const call of group) cardOf.set(call.id, card);
    const operands = group.flatMap((call) => call.args);
    connect(operands, card);
  }
  const body = nodes[fn.body];
  (body.kind === "Tuple" ? body.args : [fn.body]).forEach((id, index) => {
    const title = resultNames[index] ?? nodes[id].name ?? `result ${index}`;
    connect([id], add(nodes[id], { title, family: "port", kind: "Output" }));
  });
  for (const node of nodes) {
    const card = node.kind === "TupleGetItem" && cardOf.get(node.args[0]);
    if (card) (card.results ??= []).push(node);
  }
  return { nodes, cards, edges };
}

// Whether a card's operators, names or weights hold the text, which is in lower case.
export function cardMatches(nodes, card, text) {
  card.words ??= [
    card.title,
    card.node.name,
    card.origin,
    card.inside,
    card.results?.map((result) => result.name),
    card.calls.map((call) => [
      call.op,
      call.name,
      call.args.map((id) => (nodes[id]?.kind === "Constant" ? nodes[id].name : "")),
    ]),
  ]
    .flat(3)
    .join("\n")
    .toLowerCase();
  return card.words.includes(text);
}

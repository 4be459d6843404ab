// The side panel about one card: its type, operators, origin, layers and values.
import { operandsOf } from "./cards.js";
import { facts, html, link, problem, section, show } from "./dom.js";
import { elementCount, numberText, percentText, timeText, typeText, valueText } from "./format.js";
import { fetchValue } from "./runs.js";
import { describeTensor, statisticsFacts } from "./tensor-view.js";

const LARGEST_FETCHED_UNASKED = 1 << 21;
const LONGEST_LIST = 100;
const muted = (text) => html("span", { class: "muted" }, text);

const valueFacts = (value) => [value.name && ["value", value.name], ["type", typeText(value)]];

function operandFact({ role, node }, call, pane) {
  if (node.kind === "Function") {
    return [role, link("Open the subgraph", () => pane.enter(`${call.op} ${role}`, node))];
  }
  const value = node.value?.length ? ` = ${valueText(node.value)}` : "";
  return [role, [node.name && html("div", {}, node.name), muted(typeText(node) + value)]];
}

function describeCall(call, pane, isOneOfSeveral) {
  const operands = operandsOf(pane.view.graph.nodes, call)
    .filter(({ node }) => !isOneOfSeveral || node.kind !== "Call")
    .slice(0, LONGEST_LIST);
  return section(
    call.op,
    facts([
      ...Object.entries(call.attrs).map(([name, value]) => [name, valueText(value)]),
      ...operands.map((operand) => operandFact(operand, call, pane)),
    ]),
  );
}

function describeLayers(layers, run) {
  const total = (key) => layers.reduce((sum, layer) => sum + layer[key], 0);
  const [us, flops] = [total("us"), total("flops")];
  return facts([
    ["time", [timeText(us), muted(` ${percentText(us / run.us)} of the run`)]],
    layers.length > 1 && ["layers", numberText(layers.length)],
    layers.length === 1 && layers[0].calls > 1 && ["calls", numberText(layers[0].calls)],
    flops > 0 && ["speed", `${(flops / us / 1e3).toFixed(1)} GFLOP/s`],
    ["kernel", [...new Set(layers.map((layer) => layer.kernel))].join(", ")],
  ]);
}

// Any value of the model's own graph can be asked for by name, whether it was fused away or not.
function describeValue(value, run) {
  const element = html("div", { class: "value" });
  async function load() {
    show(element, muted("Computing…"));
    try {
      show(element, describeTensor(await fetchValue(run.request, value.name)));
    } catch (error) {
      show(element, problem(error));
    }
  }
  const isLarge = value.shape && elementCount(value.shape) > LARGEST_FETCHED_UNASKED;
  if (isLarge) show(element, link("Fetch this large value", load));
  else load();
  return element;
}

function describeValues(card, pane, run) {
  if (!run) return muted("Run the model to see them.");
  const values = (card.results ?? [card.node]).filter((value) => value.name);
  if (pane.isInSubgraph || !values.length) {
    const layer = card.layers.at(-1);
    return layer ? statisticsFacts(layer) : muted("No layer of the run made this value.");
  }
  return values
    .slice(0, 4)
    .map((value) => [card.results && html("h4", {}, value.name), describeValue(value, run)]);
}

// `actions` has close(), and showOrigin(name) for an ONNX node.
export function describeCard(card, pane, run, actions) {
  const origins = card.origin.slice(0, LONGEST_LIST).map((name) =>
    html(
      "li",
      {},
      link(name, () => actions.showOrigin(name)),
    ),
  );
  const values = (card.results ?? [card.node]).slice(0, LONGEST_LIST);
  const isRewritten = card.fileOp && card.calls.some((call) => call.op !== card.fileOp);
  return [
    html(
      "header",
      { class: `family-${card.family}` },
      html("h2", {}, card.kind ?? card.title),
      html("button", { class: "quiet", "aria-label": "Close", onclick: actions.close }, "×"),
    ),
    html(
      "section",
      {},
      facts(values.flatMap(valueFacts)),
      run && card.layers.length > 0 && describeLayers(card.layers, run),
    ),
    origins.length > 0 &&
      section(origins.length > 1 ? "Made from" : "ONNX node", html("ul", {}, origins)),
    section("Values in the last run", describeValues(card, pane, run)),
    isRewritten && html("section", {}, muted(`${card.title} is imported as:`)),
    card.calls.map((call) => describeCall(call, pane, card.calls.length > 1)),
  ];
}

// The inputs of a request: generated, or read from JSON.
import { get } from "./api.js";
import { elementCount } from "./format.js";

const MOST_GENERATED_ELEMENTS = 1 << 24;

// What the daemon finds plausible: `inputs` by name, and the outputs' `labels`. `shapes` are
// query parameters, for the inputs whose shapes are settled.
export async function fetchExample(model, shapes = []) {
  const { inputs, labels } = await get(`models/${encodeURIComponent(model.name)}/example`, shapes);
  return { inputs: new Map(inputs.map((input) => [input.name, input])), labels };
}

export const isDynamic = ({ shape }) => shape !== undefined && !shape?.every(Number.isInteger);

export const shapeParameter = (name, shape) => ["shape", `${name}:${shape.join("x")}`];

export function parseShape(text, name) {
  const dims = text.split(/[x×,\s]+/).filter(Boolean);
  if (dims.every((dim) => /^\d+$/.test(dim))) return dims.map(Number);
  throw new Error(`The shape of '${name}' is '${text}'; expected sizes like 1×128.`);
}

export const isFloat = (datatype) => /^(FP|BF)/.test(datatype);

function element(datatype, { shape, low, high, counts }, index) {
  if (datatype === "BYTES") return "text";
  if (datatype === "BOOL") return low > 0;
  if (counts) return Math.min(low + (index % (shape.at(-1) ?? 1)), high);
  if (isFloat(datatype)) return Math.round((low + Math.random() * (high - low)) * 1000) / 1000;
  return low + Math.floor(Math.random() * (high - low + 1));
}

// `example` is the port's entry in what fetchExample gives.
export function generate(port, example) {
  if (port.optional) return null;
  if (port.map) return { map: {} };
  if (port.sequence) return { sequence: [generate(port.sequence, example)] };
  const { name, shape } = example;
  const length = elementCount(shape);
  if (length > MOST_GENERATED_ELEMENTS) {
    throw new Error(`'${name}' would have ${length} elements, too many to generate here.`);
  }
  return { shape, data: Array.from({ length }, (_, i) => element(port.datatype, example, i)) };
}

// Takes the inputs by name, or a whole /infer body. As in the daemon, NaN and Infinity may be bare
// words, and 64-bit integers keep all their digits.
export function parseInputs(text, model) {
  const strict = text.replace(/"(?:[^"\\]+|\\.)*"|-?Infinity|NaN/g, (word) =>
    word[0] === '"' ? word : `"${word}"`,
  );
  const exact = (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context
      ? JSON.rawJSON(context.source)
      : value;
  let parsed;
  try {
    parsed = JSON.parse(strict, exact);
  } catch (error) {
    throw new Error(`This is not JSON: ${error.message}`);
  }
  if (!parsed || typeof parsed !== "object" || Array.isArray(parsed)) {
    throw new Error("Expected an object with a tensor for each input.");
  }
  const isBody = parsed.inputs && !model.inputs.some(({ name }) => name === "inputs");
  return isBody ? parsed.inputs : parsed;
}

// Of a tensor in any form that a request takes; undefined for a sequence or an empty optional.
export function shapeOf(tensor) {
  if (typeof tensor === "object" && !Array.isArray(tensor)) return tensor?.shape;
  const shape = [];
  for (let level = tensor; Array.isArray(level); level = level[0]) shape.push(level.length);
  return shape;
}

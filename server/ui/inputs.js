// The inputs of a request: generated, or read from JSON.
import { elementCount } from "./format.js";

const MOST_GENERATED_ELEMENTS = 1 << 24;

// A size for each unknown dimension, going by its name and its place.
export function likelyShape({ shape, name }) {
  const isImage = shape?.length === 4 && !/past|cache/i.test(name);
  return (shape ?? [1]).map((dim, axis) => {
    if (typeof dim === "number") return dim;
    if (axis === 0 || /batch/i.test(dim)) return 1;
    if (/channel/i.test(dim) || (isImage && axis === 1 && shape[3] !== 3)) return 3;
    return isImage ? 224 : dim || axis === shape.length - 1 ? 16 : 1;
  });
}

export function parseShape(text, name) {
  const dims = text.split(/[x×,\s]+/).filter(Boolean);
  if (dims.every((dim) => /^\d+$/.test(dim))) return dims.map(Number);
  throw new Error(`The shape of '${name}' is '${text}'; expected sizes like 1×128.`);
}

export const isFloat = (datatype) => /^(FP|BF)/.test(datatype);

// Integers are usually indices or masks, for which these are safe.
function element({ name, datatype }) {
  if (isFloat(datatype)) return Math.round(Math.random() * 1000) / 1000;
  if (datatype === "BYTES") return "text";
  if (datatype === "BOOL") return true;
  if (/type|segment/i.test(name)) return 0;
  return /ids$/i.test(name) && !/position/i.test(name) ? Math.floor(Math.random() * 100) : 1;
}

export function generate(port, shape) {
  if (port.optional) return null;
  if (port.sequence) return { sequence: [generate({ ...port.sequence, name: port.name }, shape)] };
  const length = elementCount(shape);
  if (length > MOST_GENERATED_ELEMENTS) {
    throw new Error(`'${port.name}' would have ${length} elements, too many to generate here.`);
  }
  return { shape, data: Array.from({ length }, () => element(port)) };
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

// Numbers, shapes and types in words.

const LONGEST_DIMENSION = 20; // exporters name some by a whole formula

const dimensionText = (dim) => clipped(String(dim ?? "?"), LONGEST_DIMENSION);

export const shapeText = (shape) =>
  shape == null ? "any shape" : shape.map(dimensionText).join("×") || "scalar";

export function typeText(type) {
  if (type.fields) return type.fields.map(typeText).join(", ");
  if (type.sequence) return `sequence of ${typeText(type.sequence)}`;
  if (type.map) return `map of ${type.map.key} to ${type.map.value}`;
  if (type.optional) return `optional ${typeText(type.optional)}`;
  return `${type.datatype ?? "unknown"} ${shapeText(type.shape)}`;
}

export function numberText(value) {
  if (typeof value !== "number") return String(value ?? "");
  if (Number.isInteger(value) && Math.abs(value) < 1e9) return String(value);
  const size = Math.abs(value);
  return size >= 1e5 || size < 1e-3 ? value.toExponential(2) : String(+value.toPrecision(4));
}

export function timeText(us) {
  const [value, unit] = us >= 1e6 ? [us / 1e6, "s"] : us >= 1e3 ? [us / 1e3, "ms"] : [us, "µs"];
  return `${value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${unit}`;
}

export const countText = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const percentText = (share) => `${(100 * share).toFixed(1)}%`;

// An attribute or a small constant, as /graph/nodes gives it.
export function valueText(value) {
  if (Array.isArray(value)) return value.map(valueText).join(", ");
  if (value?.first)
    return `${valueText(value.first.slice(0, 8))}, … ${countText(value.length, "element")}`;
  if (value?.value) return `${typeText(value)}: ${valueText(value.value)}`;
  return value && typeof value === "object" ? typeText(value) : numberText(value);
}

export const clipped = (text, length) =>
  text.length > length ? `${text.slice(0, length - 1)}…` : text;

export const elementCount = (shape) => shape.reduce((count, dim) => count * dim, 1);

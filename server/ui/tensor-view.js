// Shows a tensor of a reply: statistics, a histogram, its first planes and its first elements.
import { facts, html, svg } from "./dom.js";
import { numberText, typeText } from "./format.js";
import { paintHeat } from "./heatmap.js";

const BINS = 48;
const SHOWN_ELEMENTS = 8;
const SHOWN_PLANES = 6;

function statisticsOf(numbers) {
  const stats = { min: Infinity, max: -Infinity, nan_count: 0, inf_count: 0 };
  let [sum, count] = [0, 0];
  for (const number of numbers) {
    if (!Number.isFinite(number)) {
      stats[Number.isNaN(number) ? "nan_count" : "inf_count"]++;
      continue;
    }
    stats.min = Math.min(stats.min, number);
    stats.max = Math.max(stats.max, number);
    sum += number;
    count++;
  }
  return { ...stats, mean: count ? sum / count : null };
}

// Of a layer of /graph/debug, or the like.
export const statisticsFacts = ({ min, max, mean, nan_count, inf_count }) =>
  facts([
    mean !== null && ["range", `${numberText(min)} to ${numberText(max)}`],
    mean !== null && ["mean", numberText(mean)],
    nan_count > 0 && ["NaN", html("b", { class: "alarm" }, numberText(nan_count))],
    inf_count > 0 && ["infinite", html("b", { class: "alarm" }, numberText(inf_count))],
  ]);

// Heights go by the square root, or the zeros after a Relu would flatten all else.
function histogram(numbers, { min, max }) {
  const bins = new Array(BINS).fill(0);
  for (const number of numbers) {
    if (!Number.isFinite(number)) continue;
    bins[Math.min(BINS - 1, Math.floor(((number - min) / (max - min)) * BINS))]++;
  }
  const tallest = Math.max(...bins);
  const bars = bins.map((count, i) => `M${i} 1v${-Math.sqrt(count / tallest)}h.8V1z`);
  return svg(
    "svg",
    { class: "histogram", viewBox: `0 0 ${BINS} 1`, preserveAspectRatio: "none" },
    svg("path", { d: bars.join("") }),
  );
}

// The channels of an image, or the heads of an attention.
function planes(numbers, shape) {
  const [height, width] = shape.slice(-2);
  if (shape.length !== 4 || Math.min(height, width) < 4 || Math.max(height, width) > 2048) {
    return null;
  }
  const size = height * width;
  const canvases = Array.from({ length: Math.min(SHOWN_PLANES, numbers.length / size) }, (_, i) => {
    const plane = numbers.subarray(i * size, (i + 1) * size);
    const { min, max } = statisticsOf(plane);
    return paintHeat(
      plane.map((number) => (number - min) / (max - min)),
      width,
    );
  });
  return html(
    "div",
    { class: "planes", title: "The first planes, each to its own scale" },
    canvases,
  );
}

export function describeTensor(tensor, { brief = false } = {}) {
  if (!tensor) return "An empty optional.";
  if (tensor.sequence) return `A sequence of ${tensor.sequence.length} tensors.`;
  const { data, shape } = tensor;
  const more = data.length > SHOWN_ELEMENTS ? ", …" : "";
  const first = data.slice(0, SHOWN_ELEMENTS).map(numberText).join(", ") + more;
  const elements = html("p", { class: "elements" }, first || `${typeText(tensor)}, which is empty`);
  if (tensor.datatype === "BYTES" || data.length === 1) return elements;
  const numbers = Float64Array.from(data, Number);
  const stats = statisticsOf(numbers);
  return [
    !brief && planes(numbers, shape),
    Boolean(more) && stats.max > stats.min && histogram(numbers, stats),
    statisticsFacts(stats),
    elements,
  ];
}

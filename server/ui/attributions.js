// An explanation as coloured words, a heat map, or a bar for each feature. Warm colours speak for
// the target, whose `name` each function gets if it has one, and blue ones against it.
import { html, note, styled } from "./dom.js";
import { countText, numberText } from "./format.js";
import { paintHeat } from "./heatmap.js";
import { imageLayout } from "./image.js";

const MOST_BARS = 12;

const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const largestOf = (numbers) => numbers.reduce((most, n) => Math.max(most, Math.abs(n) || 0), 0);

// With as many decimals as give the largest three digits, so that a column lines up.
function signedText(number, largest) {
  const decimals = 2 - Math.floor(Math.log10(largest || 1));
  const digits =
    Math.abs(decimals) > 4 ? number.toExponential(1) : number.toFixed(Math.max(decimals, 0));
  return number > 0 ? `+${digits}` : digits;
}

const tinted = (tag, attributes, attribution, largest, ...children) =>
  styled(html(tag, { ...attributes, class: attribution < 0 ? "against" : "for" }, children), {
    "--strength": Math.abs(attribution) / largest || 0,
  });

function legend(name, hasAgainst = true) {
  const entry = (side, words) => html("span", { class: side }, html("i"), words);
  const [pro, contra] = name === undefined ? ["raises", "lowers"] : [`for ${name}`, "against"];
  return html("p", { class: "legend" }, entry("for", pro), hasAgainst && entry("against", contra));
}

// Tokens overlap where a tokenizer splits a character into bytes.
function joinOverlaps(tokens) {
  const joined = [];
  for (const { start, end, attribution } of tokens) {
    const last = joined.at(-1);
    if (last && start < last.end) {
      last.end = Math.max(last.end, end);
      last.attribution += Number(attribution);
    } else {
      joined.push({ start, end, attribution: Number(attribution) });
    }
  }
  return joined;
}

export function describeWords(texts, { tokens }, name) {
  const tokensOf = (i) => tokens.filter(({ segment = 0 }) => segment === i);
  const spans = texts.map((_, i) => joinOverlaps(tokensOf(i)));
  const largest = largestOf(spans.flat().map(({ attribution }) => attribution));
  const paragraph = (text, i) => {
    const points = Array.from(text); // as the offsets count
    const between = (start, end) => points.slice(start, end).join("");
    const parts = spans[i].map(({ start, end, attribution }, k) => {
      const title = signedText(attribution, largest);
      const mark = tinted("mark", { title }, attribution, largest, between(start, end));
      return [between(spans[i][k - 1]?.end ?? 0, start), mark];
    });
    return html("p", { class: "words", dir: "auto" }, parts, between(spans[i].at(-1)?.end ?? 0));
  };
  return [texts.map(paragraph), legend(name)];
}

// The page's policy allows no data: URL, so the file is drawn.
export async function describeHeat(picture, { png, heatmap, box }, name) {
  const bytes = Uint8Array.from(atob(png), (character) => character.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([bytes]));
  const { width, height } = bitmap;
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "Heat map" });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  const hasAgainst = heatmap.data.some((number) => number < 0);
  const margins = [box[0], box[1], picture.width - box[2], picture.height - box[3]];
  return [
    styled(html("div", { class: "scene" }, canvas), { "--ratio": width / height }),
    legend(name, hasAgainst),
    Math.max(...margins) >= 1 && note("The dark part is cropped away before the model sees it."),
  ];
}

export function describeFeatures({ features, base_value: base }, name) {
  const ranked = features
    .map((feature) => ({ ...feature, attribution: Number(feature.attribution) }))
    .sort((a, b) => Math.abs(b.attribution) - Math.abs(a.attribution));
  const sumOf = (some) => total(some.map(({ attribution }) => attribution));
  const rest = ranked.length > MOST_BARS ? ranked.splice(MOST_BARS - 1) : [];
  if (rest.length) ranked.push({ name: countText(rest.length, "other"), attribution: sumOf(rest) });
  const numbers = ranked.map(({ attribution }) => attribution);
  const [left, right] = [Math.min(0, ...numbers), Math.max(0, ...numbers)];
  const row = ({ name: column, value, attribution }) => {
    const valueText = value === null ? "–" : numberText(value);
    return html(
      "li",
      { title: `${column} ${valueText}` },
      html("span", { class: "name" }, column),
      html("span", { class: "muted" }, valueText),
      html("span", { class: "axis" }, tinted("i", {}, attribution, right - left)),
      html("span", { class: "numeric" }, signedText(attribution, Math.max(-left, right))),
    );
  };
  const bars = html("ul", { class: "features" }, ranked.map(row));
  const [from, to] = [Number(base), Number(base) + sumOf(ranked)].map(numberText);
  return [
    styled(bars, { "--zero": -left / (right - left) || 0 }),
    legend(name),
    note(`They add up from the base value, ${from}, to this row's ${to}.`),
  ];
}

// What is no image is drawn as a square if it is one, or else by its last axis.
function gridLayout({ shape, data }) {
  const side = Math.sqrt(data.length);
  const last = shape.at(-1) ?? 1;
  const width = last === data.length && Number.isInteger(side) ? side : Math.min(last, 2048);
  const height = Math.floor(data.length / width);
  return { width, height, channels: 1, pixelStep: 1, channelStep: 0 };
}

// Of tensors: the size of each element's attribution.
export function describeInputs({ attributions }) {
  const figure = ([input, tensor]) => {
    const layout = imageLayout(tensor.shape) ?? gridLayout(tensor);
    const { width, height, channels, pixelStep, channelStep } = layout;
    const levels = new Float32Array(width * height).map((_, pixel) => {
      const at = (_, c) => Number(tensor.data[pixel * pixelStep + c * channelStep]);
      return Math.abs(total(Array.from({ length: channels }, at)));
    });
    // A few extreme elements would leave the rest dark.
    const bright = levels.toSorted()[Math.floor(levels.length * 0.995)];
    const canvas = paintHeat(
      levels.map((level) => level / bright),
      width,
    );
    canvas.className = "coarse";
    const parts = [canvas, html("figcaption", {}, input)];
    const ratio = Math.min(Math.max(width / height, 0.25), 4);
    return styled(html("figure", {}, parts), { "--ratio": ratio });
  };
  const filled = Object.entries(attributions).filter(([, { data }]) => data.length);
  return html("div", { class: "pictures" }, filled.map(figure));
}

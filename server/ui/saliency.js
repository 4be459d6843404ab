// Shows which parts of an input a class's score is most sensitive to.
import { post } from "./api.js";
import { html } from "./dom.js";
import { paintHeat } from "./heatmap.js";
import { imageLayout } from "./image.js";

// Any other input is drawn as a square if it is one, or else by its last axis.
function gridLayout({ shape, data }) {
  const side = Math.sqrt(data.length);
  const last = shape.at(-1) ?? 1;
  const width = last === data.length && Number.isInteger(side) ? side : Math.min(last, 2048);
  return {
    width,
    height: Math.floor(data.length / width),
    channels: 1,
    pixelStep: 1,
    channelStep: 0,
  };
}

// A box blur along the rows, whose result is transposed, so that two make a blur both ways.
function blurAndTranspose(levels, width, radius) {
  const height = levels.length / width;
  return levels.map((_, i) => {
    const [x, y] = [Math.floor(i / height), i % height];
    const [from, to] = [Math.max(0, x - radius), Math.min(width, x + radius + 1)];
    let sum = 0;
    for (let at = from; at < to; at++) sum += levels[y * width + at];
    return sum / (to - from);
  });
}

function levelsOf(data, { width, height, channels, pixelStep, channelStep }, radius) {
  let levels = new Float32Array(width * height).map((_, pixel) => {
    let largest = 0;
    for (let c = 0; c < channels; c++) {
      largest = Math.max(largest, Math.abs(data[pixel * pixelStep + c * channelStep]));
    }
    return largest;
  });
  for (const across of radius ? [width, height, width, height] : []) {
    levels = blurAndTranspose(levels, across, radius);
  }
  // A few extreme pixels would leave the rest dark.
  const bright = levels.toSorted()[Math.floor(levels.length * 0.995)];
  return levels.map((level) => level / bright);
}

export async function drawSaliency(run, input, output, index) {
  const body = { ...run.request, outputs: [], seeds: { [output]: { index } }, wrt: [input] };
  const gradient = (await post("gradients", body)).gradients[input];
  const layout = imageLayout(gradient.shape) ?? gridLayout(gradient);
  const radius = run.image ? Math.round(layout.width / 75) : 0;
  const heat = paintHeat(levelsOf(gradient.data, layout, radius), layout.width);
  if (run.image) {
    const context = heat.getContext("2d");
    Object.assign(context, { globalAlpha: 0.3, filter: "grayscale(1)" });
    context.drawImage(run.image.canvas, 0, 0);
  }
  heat.className = run.image ? "saliency" : "saliency coarse";
  return html("div", { class: "pictures" }, run.image?.canvas, heat);
}

// Shows which parts of an input a class's score is most sensitive to.
import { ifForbidden, post } from "./api.js";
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

// The input that the daemon made of a picture, in greys from its darkest to its lightest.
function paintGrey({ data }, { width, height, channels, pixelStep, channelStep }) {
  const sums = new Float32Array(width * height).map((_, pixel) => {
    let sum = 0;
    for (let c = 0; c < channels; c++) sum += data[pixel * pixelStep + c * channelStep];
    return sum;
  });
  const sorted = sums.toSorted();
  const [darkest, range] = [sorted[0], sorted.at(-1) - sorted[0] || 1];
  const image = new ImageData(width, height);
  sums.forEach((sum, i) => {
    image.data.fill((255 * (sum - darkest)) / range, 4 * i, 4 * i + 3);
    image.data[4 * i + 3] = 255;
  });
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// Returns a canvas. That of a picture covers what the model saw, which may be cropped or padded.
export async function drawSaliency(run, input, output, index) {
  const { shape, data } = run.outputs[output];
  const seeds = { [output]: { shape, data: data.map((_, i) => Number(i === index)) } };
  const ask = (outputs) => post("gradients", { ...run.request, outputs, seeds, wrt: [input] });
  // With the graph switched off, an input cannot be named in `outputs`.
  const reply = await (run.picture ? ask([input]).catch(ifForbidden(() => ask([]))) : ask([]));
  const gradient = reply.gradients[input];
  const layout = imageLayout(gradient.shape) ?? gridLayout(gradient);
  const radius = run.picture ? Math.round(layout.width / 75) : 0;
  const heat = paintHeat(levelsOf(gradient.data, layout, radius), layout.width);
  if (Object.hasOwn(reply.outputs, input)) {
    const context = heat.getContext("2d");
    context.globalAlpha = 0.3;
    context.drawImage(paintGrey(reply.outputs[input], layout), 0, 0);
  }
  heat.className = run.picture ? "saliency" : "saliency coarse";
  return heat;
}

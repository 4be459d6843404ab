// Paints numbers from 0 to 1 in colours that run evenly from dark to light.
import { html } from "./dom.js";

const STOPS = [
  [8, 6, 30],
  [84, 22, 110],
  [186, 54, 85],
  [248, 142, 20],
  [252, 250, 170],
];

// Returns a canvas with one pixel for each level, in rows of `width`.
export function paintHeat(levels, width) {
  const canvas = html("canvas", { width, height: Math.ceil(levels.length / width) });
  const image = new ImageData(canvas.width, canvas.height);
  levels.forEach((level, i) => {
    const place = Math.min(Math.max(level || 0, 0), 0.9999) * (STOPS.length - 1);
    const [low, high] = STOPS.slice(Math.floor(place));
    for (let c = 0; c < 3; c++) image.data[4 * i + c] = low[c] + (high[c] - low[c]) * (place % 1);
    image.data[4 * i + 3] = 255;
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

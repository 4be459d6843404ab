// Pictures: where they lie in a tensor, and their files.
import { html } from "./dom.js";
import { isFloat } from "./inputs.js";
import { withTurn } from "./orientation.js";

const LONGEST_SIDE_DRAWN = 1600;

// Where the pixels lie in a tensor of this shape, or null if it is no single image.
export function imageLayout(shape) {
  if (shape.length !== 3 && !(shape.length === 4 && shape[0] === 1)) return null;
  const [a, b, c] = shape.slice(-3);
  const isColour = (size) => size === 3 || (size === 1 && shape.length === 4);
  if (isColour(a)) return { channels: a, height: b, width: c, pixelStep: 1, channelStep: b * c };
  if (isColour(c)) return { channels: c, height: a, width: b, pixelStep: c, channelStep: 1 };
  return null;
}

export const takesImage = (port, shape) =>
  (isFloat(port.datatype) || port.datatype === "UINT8") &&
  shape.length === 4 &&
  imageLayout([1, ...shape.slice(1)]) !== null;

export const base64Of = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.onerror = () => reject(new Error(`'${file.name}' could not be read.`));
    reader.readAsDataURL(file);
  });

// Returns the picture's own size, upright, and a canvas of it. It is only for showing: the daemon
// makes the model's input from the file.
export async function drawPicture(file) {
  const { blob, turn } = await withTurn(file);
  const bitmap = await createImageBitmap(blob).catch(() => {
    throw new Error(`This browser cannot show '${file.name}'.`);
  });
  const [width, height] = turn[0] ? [bitmap.width, bitmap.height] : [bitmap.height, bitmap.width];
  const scale = Math.min(1, LONGEST_SIDE_DRAWN / Math.max(width, height));
  const size = { width: Math.ceil(width * scale), height: Math.ceil(height * scale) };
  const canvas = html("canvas", { ...size, role: "img", "aria-label": file.name });
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.translate(canvas.width / 2, canvas.height / 2);
  context.scale(canvas.width / width, canvas.height / height);
  context.transform(...turn, 0, 0);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
  bitmap.close();
  return { width, height, canvas };
}

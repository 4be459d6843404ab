// Turns a picture into a model's input.
import { html } from "./dom.js";
import { isFloat } from "./inputs.js";

const same = (value) => [value, value, value];

// `crop` is the share of the shorter side that is kept.
const NORMALISATIONS = {
  imagenet: { mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225], crop: 0.875 },
  unit: { mean: same(0), deviation: same(1), crop: 1 },
  signed: { mean: same(0.5), deviation: same(0.5), crop: 1 },
  bytes: { mean: same(0), deviation: same(1 / 255), crop: 1 },
};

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
  (isFloat(port.datatype) || port.datatype === "UINT8") && imageLayout(shape) !== null;

export const readPicture = (file) =>
  createImageBitmap(file).catch(() => {
    throw new Error(`'${file.name}' is not an image that this browser can read.`);
  });

function cropped(picture, { width, height }, crop) {
  const canvas = html("canvas", { width, height });
  const context = canvas.getContext("2d");
  const scale = Math.max(width / picture.width, height / picture.height) / crop;
  const [w, h] = [picture.width * scale, picture.height * scale];
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, (width - w) / 2, (height - h) / 2, w, h);
  return canvas;
}

// Returns the tensor, and a canvas of what the model sees.
export function pictureToTensor(picture, port, shape, normalisation) {
  const layout = imageLayout(shape);
  if (!layout) throw new Error(`An image does not fit the shape of '${port.name}'.`);
  const { mean, deviation, crop } =
    NORMALISATIONS[isFloat(port.datatype) ? normalisation : "bytes"];
  const { width, height, channels, pixelStep, channelStep } = layout;
  const canvas = cropped(picture, layout, crop);
  const rgba = canvas.getContext("2d").getImageData(0, 0, width, height).data;
  const precision = isFloat(port.datatype) ? 1e4 : 1;
  const data = new Array(width * height * channels);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const [r, g, b] = rgba.subarray(4 * pixel);
    (channels === 1 ? [0.299 * r + 0.587 * g + 0.114 * b] : [r, g, b]).forEach((level, c) => {
      const value = (level / 255 - mean[c]) / deviation[c];
      data[pixel * pixelStep + c * channelStep] = Math.round(value * precision) / precision;
    });
  }
  return { tensor: { shape, data }, canvas };
}

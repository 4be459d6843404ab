// Runs a model. A run has the daemon's reply, its `model` and `request`, any `file` that was sent,
// and `timing`. That is, or promises, the reply of /graph/debug with the inputs' `shapes`, or else
// the `reason` why there is none.
import { ifNotOffered, post, postTable } from "./api.js";
import { drawPicture } from "./image.js";
import { isDynamic, shapeOf } from "./inputs.js";

const debug = (request) => post("graph/debug", { ...request, trace: true });

// Where looking inside is switched off, or the model is an ensemble, it can still be tried.
export async function runTensors(model, request) {
  const shapes = new Map(model.inputs.map(({ name }) => [name, shapeOf(request.inputs[name])]));
  const withoutLayers = async ({ message }) => ({
    ...(await post("infer", request)),
    reason: message,
  });
  const reply = await debug(request).catch(ifNotOffered(withoutLayers));
  return { outputs: reply.outputs, model, request, timing: { ...reply, shapes } };
}

// Only the daemon knows the shapes that it made of the items.
async function timeItems(model, request) {
  const timing = await debug(request);
  const outputs = model.inputs.filter(isDynamic).map((port) => port.name);
  const encoding = request.images ? "b64" : "strict";
  const made = outputs.length && (await post("infer", { ...request, outputs, encoding })).outputs;
  return { ...timing, shapes: new Map(outputs.map((name) => [name, made[name].shape])) };
}

// The answer comes first, as timing the layers takes several runs.
export async function runItems(model, request, file) {
  const reply = await post("infer", request);
  const picture = file && (await drawPicture(file));
  const timing = timeItems(model, request).catch(({ message }) => ({ reason: message }));
  return { ...reply, model, request, file, picture, timing };
}

export async function runTable(model, file) {
  const timing = { reason: "Layers are timed for a row that is typed, not for a file." };
  const reply = await postTable(model.name, file);
  return { ...reply, model, request: { model: model.name }, file, isTable: true, timing };
}

// Two texts are one padded run, as the graph shows them, only in /graph/debug.
export async function fetchValue(request, name) {
  const path = Array.isArray(request.text) && request.text.length > 1 ? "graph/debug" : "infer";
  return (await post(path, { ...request, outputs: [name] })).outputs[name];
}

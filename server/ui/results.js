// What a run gave: the results of its task or else its outputs, and the curl line.
import {
  describeBoxes,
  describeEmbeddings,
  describeEntities,
  describeTable,
  rowCount,
} from "./answers.js";
import { describeLabels, describeScores, isScores, smallPicture } from "./classes.js";
import { describeRequest } from "./curl.js";
import { html, link, note, show } from "./dom.js";
import { Explainer } from "./explain.js";
import { countText, typeText } from "./format.js";
import { describeTensor } from "./tensor-view.js";

const output = (title, remark, ...children) =>
  html(
    "section",
    { class: "output" },
    html("h4", {}, title, html("span", { class: "muted" }, remark)),
    children,
  );

function describeOutputs(run) {
  const outputs = Object.entries(run.outputs);
  // Had the numbers for a text or a row been classes, the daemon would have said so.
  const mayBeClasses = run.request.inputs || run.picture;
  const scores = mayBeClasses && outputs.find(([, tensor]) => isScores(tensor))?.[1];
  return [
    run.picture && !scores && html("section", {}, smallPicture(run.picture)),
    outputs.map(([name, tensor]) =>
      output(
        name,
        tensor?.data && typeText(tensor),
        tensor === scores ? describeScores(run, name) : describeTensor(tensor, { brief: true }),
      ),
    ),
    run.request.rows && html("section", {}, new Explainer(run).element),
  ];
}

function truncationNotes(results) {
  const which = (i) => (results.length === 1 ? "The text" : `The ${["first", "second"][i]} text`);
  return results.map(
    ({ truncated }, i) => truncated && note(`${which(i)} was too long, so its end was cut off.`),
  );
}

// `repeat` gets the options that the curl line needs to give what is shown.
function describeResults(run, repeat) {
  const { results, picture } = run;
  const [{ labels, entities, boxes, embedding }] = results;
  const notes = truncationNotes(results);
  if (labels) return output("Labels", null, describeLabels(run, results[0]), notes);
  if (entities) {
    const marked = describeEntities(run.request.text, entities);
    return output("Entities", `${entities.length} found`, marked, notes);
  }
  if (boxes) {
    const drawn = describeBoxes(run, boxes, (threshold) => repeat({ threshold }));
    return output("Boxes", `${picture.width}×${picture.height}`, drawn);
  }
  const title = results.length > 1 ? "Embeddings" : "Embedding";
  const parts = [picture && smallPicture(picture), describeEmbeddings(results), notes];
  return output(title, countText(embedding.length, "dimension"), parts);
}

export function describeRun(run) {
  const request = html("div");
  const repeat = (options) => show(request, describeRequest(run, options));
  repeat();
  if (run.isTable) {
    return [output(run.file.name, countText(rowCount(run), "row"), describeTable(run)), request];
  }
  return [run.results ? describeResults(run, repeat) : describeOutputs(run), request];
}

// `showValue` gets the name of a value to find in the graph.
export const describeCulprit = (name, showValue) =>
  html(
    "p",
    { class: "problem" },
    "The first NaN or infinity is in ",
    link(name, () => showValue(name)),
  );

// The curl line that repeats a run.
import { curlLine } from "./api.js";
import { download, html, link, section } from "./dom.js";

const LONGEST_INLINE_BODY = 4000;

function describeLine(text, save) {
  const line = html("pre", { id: "curl" }, text);
  const copy = () => {
    getSelection().selectAllChildren(line);
    navigator.clipboard?.writeText(line.textContent);
  };
  return section(
    "The same request",
    line,
    html("p", { class: "actions" }, link("Copy", copy), save),
  );
}

const saver = (name, content) => link(`Save ${name}`, () => download(name, content));

// A file goes as it is, with the rest of the request in the query. `options` override that rest.
export function describeRequest({ request, file, isTable }, options = {}) {
  if (file) {
    const { images, ...rest } = request;
    const path = `infer?${new URLSearchParams({ ...rest, ...options })}`;
    const type = isTable ? [["-H", "Content-Type: text/csv"]] : [];
    const text = curlLine(path, ...type, ["--data-binary", `@${file.name}`]);
    return describeLine(text, file.wasPasted && saver(file.name, file));
  }
  const body = JSON.stringify(request);
  const isInline = body.length <= LONGEST_INLINE_BODY;
  const text = curlLine("infer", ["-d", isInline ? body : "@request.json"]);
  return describeLine(text, !isInline && saver("request.json", body));
}

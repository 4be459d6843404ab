// Calls the daemon, and asks for the key when it wants one. Addresses are relative to the page,
// so that it also works under a proxy's prefix.
import { byId } from "./dom.js";

const KEY = "inferd-key";
let asking = null;

function askForKey(wasWrong) {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-problem").hidden = !wasWrong;
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "ok";
      if (given) sessionStorage.setItem(KEY, byId("key").value.trim());
      byId("key").value = "";
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}

// OpenAI's errors are objects.
const errorWords = (reply) => reply?.error?.message ?? reply?.error;

async function send(path, options) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = {
      ...options?.headers,
      ...(key && { Authorization: `Bearer ${asHeader(key)}` }),
    };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The daemon does not answer. Is it still running?");
    });
    if (response.status !== 401 || !(await askForKey(Boolean(key)))) return response;
  }
}

async function readJson(response) {
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  const words = errorWords(reply) ?? `The reply (status ${response.status}) could not be read.`;
  throw Object.assign(new Error(words, { cause: response.status }), { code: reply?.code });
}

const call = async (path, options) => readJson(await send(path, options));

// A header holds bytes, and fetch refuses any character past 255.
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export const get = (path, query = []) => call(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body) =>
  call(path, { method: "POST", body: JSON.stringify({ encoding: "strict", ...body }) });

export const postTable = (model, file) =>
  call(`infer?${new URLSearchParams({ model, encoding: "strict" })}`, {
    method: "POST",
    headers: { "Content-Type": "text/csv" },
    body: file,
  });

// Each of `fields` is a string or a Blob.
export function postForm(path, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return call(path, { method: "POST", body });
}

// Yields the JSON of each server-sent event before OpenAI's [DONE].
export async function* postForEvents(path, body, signal) {
  const response = await send(path, { method: "POST", body: JSON.stringify(body), signal });
  if (!response.ok) await readJson(response);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done || signal.aborted) throw new Error("The connection broke before the reply ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(errorWords(event));
      yield event;
    }
  }
}

// For a promise's catch: what to do instead where the daemon has switched a feature off.
export const ifNotOffered = (instead) => (error) => {
  if (error.cause !== 403 && error.code !== "unsupported") throw error;
  return instead(error);
};

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// `options` are pairs of a flag and its value. The key is left to the shell, so the line is safe to
// pass on.
export function curlLine(path, ...options) {
  const key = sessionStorage.getItem(KEY) ? ' -H "Authorization: Bearer $KEY"' : "";
  const lines = options.map(([flag, value]) => ` \\\n  ${flag} ${quoted(value)}`);
  return `curl ${quoted(new URL(path, location.href).href)}${key}${lines.join("")}`;
}

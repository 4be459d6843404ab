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

async function call(path, options) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = {
      ...options?.headers,
      ...(key && { Authorization: `Bearer ${asHeader(key)}` }),
    };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The daemon does not answer. Is it still running?");
    });
    if (response.status === 401 && (await askForKey(Boolean(key)))) continue;
    const reply = await response.json().catch(() => null);
    if (response.ok && reply) return reply;
    const words = reply?.error ?? `The reply (status ${response.status}) could not be read.`;
    throw new Error(words, { cause: response.status });
  }
}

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

// For a promise's catch: what to do instead where the daemon has switched a feature off.
export const ifForbidden = (instead) => (error) => {
  if (error.cause !== 403) throw error;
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

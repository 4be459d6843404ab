// Makes elements. Strings become text nodes, so nothing from a model is ever read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return show(element, children);
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replaces the children. Lists are flattened, and false and null left out.
export function show(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

export const byId = (id) => document.getElementById(id);

// A file that the daemon's message asks for is set apart, to be copied.
export function problem({ message }) {
  const [, words, file] = message.match(/^(.*inferd\.json.*? such as) (\{.*\})$/s) ?? [];
  const parts = file ? [`${words} `, html("code", {}, file)] : message;
  return html("p", { class: "problem", role: "alert" }, parts);
}

export const note = (text) => html("p", { class: "note" }, text);

// Sets properties of the element's style, which the page's policy forbids as an attribute.
export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

export const facts = (pairs) =>
  html(
    "dl",
    {},
    pairs.filter(Boolean).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]),
  );

export const section = (title, ...children) => html("section", {}, html("h3", {}, title), children);

export const link = (text, onclick) =>
  html("button", { class: "link", type: "button", onclick }, text);

// Makes a row of buttons a choice of one, and calls `chosen` with its value.
export function choice(row, chosen) {
  const choose = (value) => {
    for (const button of row.children) button.setAttribute("aria-pressed", button.value === value);
    chosen(value);
  };
  for (const button of row.children) button.addEventListener("click", () => choose(button.value));
  return choose;
}

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Each call of the result starts a turn, and returns a test of whether that is still the latest.
// It keeps a slow reply from overwriting a newer one.
export function turns() {
  let latest = 0;
  return () => {
    const mine = ++latest;
    return () => mine === latest;
  };
}

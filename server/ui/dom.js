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

export const problem = (error) => html("p", { class: "problem", role: "alert" }, error.message);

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

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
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

// Builds the page. Strings only ever become text nodes, so nothing in a fact can become markup.

/** Control characters, and those that reorder the text around them, are spelt out. */
export const visible = (text) =>
  String(text).replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(visible(child));
  }
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const pill = (tone, text) => html("span", { class: `pill clip ${tone}`, title: visible(text) }, text);
export const quiet = (text) => html("p", { class: "quiet" }, text);

/** Replaces an element's content. What is unchanged stays, with its focus and selection. */
export function show(id, ...children) {
  const element = document.getElementById(id);
  const next = fill(element.cloneNode(), {}, children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

export const table = (headings, rows) =>
  html("table", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading))), rows);

export const count = (number) => number.toLocaleString("en");
export const clock = (unixMs) => new Date(unixMs).toLocaleTimeString("en-GB");
export const clip = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);

export function duration(seconds) {
  const s = Math.max(0, Math.floor(seconds));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  const days = Math.floor(s / 86400);
  return days < 365 ? `${days}d ${Math.floor(s / 3600) % 24}h` : `${Math.floor(days / 365)}y ${days % 365}d`;
}

/** A link that shows a trace. */
export const traceLink = (by, value) =>
  html("a", { href: `#${new URLSearchParams({ by, value })}`, title: visible(value) }, value);

export async function ask(path, body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(path, options).catch(() => {
    throw new Error("`bsfg console` has stopped");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

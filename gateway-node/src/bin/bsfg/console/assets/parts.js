// The small pieces that the views share.

import { html } from "./dom.js";
import { count } from "./format.js";

/**
 * Each tone has a sign of its own as well as a colour.
 * @param {Tone} tone @param {string} text
 */
export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} content */
export const quiet = (...content) => html("p", { class: "quiet" }, content);

/** @param {string} key @param {Child} summary @param {Child} content */
export const fold = (key, summary, content) =>
  html("details", { class: "fold", "data-key": key }, html("summary", {}, summary), content);

/**
 * Says that a list is cut short, if it is.
 * @param {Part<unknown>} part @param {string} what
 */
export const cutShort = ({ shown, total }, what) =>
  total > shown.length &&
  html("p", { class: "cut" }, `Cut short: this shows ${count(shown.length)} of ${count(total)} ${what}.`);

/** @typedef {{key: string, cells: Child[], isChosen?: boolean}} Row */

/**
 * On a narrow screen each row becomes a block, and each cell shows its heading.
 * @param {string[]} headings @param {Row[]} rows
 */
export function table(headings, rows) {
  const row = (/** @type {Row} */ { key, cells, isChosen }) =>
    html(
      "tr",
      { "data-key": key, class: isChosen && "chosen" },
      cells.map((cell, column) =>
        html(column ? "td" : "th", column ? { "data-label": headings[column] } : { scope: "row" }, cell),
      ),
    );
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        headings.map((heading) => html("th", { scope: "col" }, heading)),
      ),
    ),
    html("tbody", {}, rows.map(row)),
  );
}

/**
 * A table whose later rows are folded away.
 * @param {string[]} headings @param {Row[]} rows @param {number} shown
 */
export const longTable = (headings, rows, shown) => [
  table(headings, rows.slice(0, shown)),
  rows.length > shown && fold("rest", `${count(rows.length - shown)} more`, table(headings, rows.slice(shown))),
];

/** @param {Command | null} given */
export const command = (given) =>
  given &&
  html(
    "div",
    { class: "command", "data-key": given.purpose },
    html("small", {}, given.purpose),
    html("code", {}, given.line),
    html("button", { type: "button", class: "minor copy" }, "Copy"),
  );

document.addEventListener("click", async ({ target }) => {
  const line = target instanceof Element && target.matches(".copy") && target.previousElementSibling;
  if (!line) return;
  try {
    await navigator.clipboard.writeText(line.textContent);
    target.animate({ opacity: [0.2, 1] }, 600);
  } catch {
    // The browser keeps its clipboard to itself, so the user is left one key to press.
    getSelection()?.selectAllChildren(line);
  }
});

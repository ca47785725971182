// Lists of facts, and the command line's filters as a form. A field's name in the address is its flag's.

import { current, href } from "../address.js";
import { html } from "../dom.js";
import { count, counted, logName } from "../format.js";
import { command, quiet } from "../parts.js";
import { factLine } from "./fact.js";

const DEFAULT_STREAM = "operational";
/** @type {[name: string, label: string, example: string][]} */
const TERMS = [
  ["from_zone", "From zone", ""],
  ["to_zone", "To zone", ""],
  ["subject", "Subject", "batch:*"],
  ["predicate", "Predicate", "rejected_by"],
  ["label", "Label", "line=3"],
];

/** @param {URLSearchParams} place */
const terms = (place) => Object.fromEntries(TERMS.map(([name]) => [name, place.getAll(name)]));

/**
 * The log that the address names, or else the one with the most facts.
 * @param {URLSearchParams} place @param {Status} status
 */
function chosenLog(place, status) {
  const logs = status.logs.filter(({ stream }) => stream !== "audit");
  const [busiest] = logs.sort((a, b) => b.head_offset - a.head_offset);
  const stream = place.get("stream");
  if (stream) return { stream, outbox: place.get("outbox") || null };
  return { stream: busiest?.stream ?? DEFAULT_STREAM, outbox: busiest?.outbox ?? null };
}

/** @param {URLSearchParams} place @param {Status} status */
export const factsQuery = (place, status) => ({
  ...chosenLog(place, status),
  filter: terms(place),
  since: place.get("since"),
  through: place.has("through") ? Number(place.get("through")) : null,
});

/** @param {URLSearchParams} place */
export const unansweredQuery = (place) => ({
  stream: place.get("stream") ?? DEFAULT_STREAM,
  filter: terms(place),
  older_than: place.get("older_than"),
});

/**
 * A term has a box for each of its values, and an empty one for another.
 * @param {"facts" | "unanswered"} view @param {URLSearchParams} place @param {Status} status
 */
export function filterFields(view, place, status) {
  /** @type {(name: string, label: string, example: string, values: string[]) => Element} */
  const field = (name, label, example, values) =>
    html(
      "label",
      {},
      label,
      values.map((value, index) =>
        html("input", {
          name,
          value,
          placeholder: index ? "or…" : example,
          "aria-label": label,
          autocomplete: "off",
          spellcheck: "false",
        }),
      ),
    );
  /** @type {(label: string, options: [Record<string, string>, string][], chosen: string) => Element} */
  const choice = (label, options, chosen) =>
    html(
      "label",
      {},
      label,
      html(
        "select",
        { name: "log" },
        options.map(([log, name]) =>
          html("option", { value: String(new URLSearchParams(log)), selected: name === chosen && "" }, name),
        ),
      ),
    );
  const streams = [...new Set(status.logs.map(({ stream }) => stream))];
  return [
    view === "facts"
      ? choice(
          "Log",
          status.logs.map((log) => [{ stream: log.stream, outbox: log.outbox ?? "" }, logName(log)]),
          logName(chosenLog(place, status)),
        )
      : choice(
          "Stream",
          streams.map((stream) => [{ stream }, stream]),
          unansweredQuery(place).stream,
        ),
    ...TERMS.map(([name, label, example]) => field(name, label, example, [...place.getAll(name), ""])),
    view === "facts"
      ? field("since", "Since", "2h", [place.get("since") ?? ""])
      : field("older_than", "Older than", "15min", [place.get("older_than") ?? ""]),
    html("button", {}, "Filter"),
  ];
}

/** @param {string} view @param {HTMLFormElement} form */
export function filterPlace(view, form) {
  const data = new FormData(form);
  const place = new URLSearchParams(`view=${view}&${data.get("log")}`);
  for (const [name, value] of data) {
    const text = String(value).trim();
    if (name !== "log" && text) place.append(name, text);
  }
  return place;
}

/** @param {Fact[]} facts */
const list = (facts) =>
  html(
    "div",
    { class: "facts", "data-key": "facts" },
    facts.map((fact) => factLine(fact)),
  );

/** @param {RecentFacts} recent */
export const recentFacts = ({ facts, error }) => [
  facts.length ? list(facts) : !error && quiet("No facts yet."),
  error && quiet(`A log is left out: ${error}`),
];

/** @param {FactsPage} page @param {{stream: string, outbox: string | null}} log */
export function factsPage({ facts, gaps, older, command: whole }, { stream, outbox }) {
  const link = (/** @type {string} */ text, /** @type {number | null} */ through) => {
    const place = current();
    // If the address names no log, another may be the busiest by the time that the link is followed.
    place.set("stream", stream);
    place.set("outbox", outbox ?? "");
    if (through === null) place.delete("through");
    else place.set("through", String(through));
    return html("a", { href: href(place), "data-key": text }, text);
  };
  return [
    gaps.map(([first, last, reason]) =>
      html("p", { class: "cut" }, `Offsets ${count(first)} to ${count(last)} are a gap: ${reason}.`),
    ),
    facts.length
      ? list(facts)
      : quiet(older === null ? "No fact in this log matches." : `No match so far, back to offset ${count(older)}.`),
    html(
      "p",
      { class: "pages", "data-key": "pages" },
      current().has("through") && link("Newest", null),
      older !== null && link("Older", older),
    ),
    command(whole),
  ];
}

/** @param {Unanswered} unanswered */
export function unansweredList({ facts, is_complete: isComplete, command: whole }) {
  const { shown, total } = facts;
  const found = isComplete
    ? counted(total, "unanswered fact")
    : `${counted(total, "unanswered fact")} so far, and more to search`;
  return [
    isComplete && shown.length === total
      ? quiet(`${found}.`)
      : html("p", { class: "cut" }, `Cut short: this shows the first ${count(shown.length)} of ${found}.`),
    list(shown),
    command(whole),
  ];
}

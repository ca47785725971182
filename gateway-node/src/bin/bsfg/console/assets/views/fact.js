// One fact: a line that opens, where it stands, to show all of it.

import { traceLink } from "../address.js";
import { html } from "../dom.js";
import { count, dateTime, duration, logName } from "../format.js";
import { badge, quiet } from "../parts.js";

const PREVIEW_CHARS = 120;
/** @type {Map<string, Tone>} */
const TRANSPORT_TONES = new Map([
  ["waiting", "warn"],
  ["committed", "accent"],
  ["confirmed", "accent"],
  ["unread", "accent"],
  ["quarantined", "bad"],
  ["dropped", "bad"],
]);
/** @type {Map<string, Tone>} */
export const OUTCOME_TONES = new Map([
  ["accepted_by", "good"],
  ["rejected_by", "bad"],
  ["received_by", "accent"],
  ["validated_by", "accent"],
]);

/** @param {Fact} fact */
export const keyOf = (fact) =>
  JSON.stringify([fact.stream, fact.outbox, fact.offset, fact.from_zone, fact.to_zone, fact.message_id]);

/**
 * @param {Fact} fact
 * @param {{marks?: Child, isOpen?: boolean}} [extras]
 */
export function factLine(fact, { marks, isOpen } = {}) {
  const outcome = OUTCOME_TONES.get(fact.predicate);
  const storedAt = fact.committed_at_unix_ms ?? fact.transport?.[0]?.committed_at_unix_ms;
  const chars = [...fact.object.slice(0, 2 * PREVIEW_CHARS + 1)];
  return html(
    "details",
    { class: "fact", "data-key": keyOf(fact), open: isOpen && "" },
    html(
      "summary",
      {},
      html(
        "span",
        { class: "what" },
        html("b", {}, fact.message_id),
        " ",
        outcome ? badge(outcome, fact.predicate) : fact.predicate,
        " ",
        html("code", {}, chars.slice(0, PREVIEW_CHARS).join(""), chars.length > PREVIEW_CHARS && "…"),
        html(
          "small",
          {},
          `${fact.subject} · ${fact.from_zone} → ${fact.to_zone}`,
          storedAt !== undefined && [" · ", html("time", {}, dateTime(storedAt))],
        ),
      ),
      html(
        "span",
        { class: "marks" },
        marks,
        fact.proven && badge("good", "proven"),
        fact.late && badge("warn", "late"),
        fact.expired && badge("warn", "expired"),
        fact.redelivered && badge("warn", "redelivered"),
        fact.transport?.map((copy) => badge(TRANSPORT_TONES.get(copy.state) ?? "plain", copy.message)),
      ),
    ),
    fields(fact),
  );
}

/** @param {Fact} fact */
function fields(fact) {
  const field = (/** @type {string} */ name, /** @type {Child} */ value) =>
    Boolean(value) && html("div", {}, html("dt", {}, name), html("dd", {}, value));
  const time = (/** @type {number | undefined} */ unixMs) => unixMs !== undefined && dateTime(unixMs);
  return html(
    "div",
    { class: "fields" },
    html(
      "dl",
      {},
      field("Id", traceLink("message_id", fact.message_id)),
      field("Subject", traceLink("subject", fact.subject)),
      field("Predicate", fact.predicate),
      field("From", fact.from_zone),
      field("To", fact.to_zone),
      field("Stream", fact.stream),
      field("Caused by", fact.causation_id && traceLink("message_id", fact.causation_id)),
      field("Correlation", fact.correlation_id && traceLink("correlation_id", fact.correlation_id)),
      field("Produced", time(fact.produced_at_unix_ms)),
      field("Valid for", fact.valid_for_ms !== undefined && duration(fact.valid_for_ms / 1000)),
      field("Appended by", fact.appended_by),
      field("Evidence", fact.proven && "This zone has checked its origin's signature"),
      field("Schema", fact.object_schema),
      field("Media type", fact.object_media_type),
      Object.entries(fact.labels ?? {}).map(([name, value]) => field("Label", `${name}=${value}`)),
      fact.artifacts?.map((digest) => field("Artifact", digest)),
      field("Offset", fact.offset !== undefined && count(fact.offset)),
      field("Log", fact.outbox !== undefined && logName(fact)),
      fact.transport?.map((copy) => field("Copy", `${copy.place} #${copy.offset}: ${copy.message}`)),
    ),
    html(
      "div",
      {},
      html("pre", { tabindex: 0, "aria-label": "Object" }, fact.object),
      fact.object_chars_cut > 0 &&
        quiet(
          `Cut short: the object has ${count(fact.object_chars_cut)} more characters. `,
          "Its trace has the command that prints them.",
        ),
    ),
  );
}

// A fact that is opened at the foot of the window would otherwise open out of sight.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (target instanceof Element && target.matches(".fact[open]")) target.scrollIntoView({ block: "nearest" });
  },
  { capture: true },
);

// A trace as a graph: a row for each fact, causes first, and a line from each cause to its effects.

import { count, html, pill, quiet, show, svg, traceLink } from "./dom.js";

const [ROW, COLUMN] = [44, 18];
const TRANSPORT_TONES = { waiting: "warn", committed: "accent", confirmed: "accent", quarantined: "bad", dropped: "bad" };
const OUTCOME_TONES = new Map([["accepted_by", "good"], ["rejected_by", "bad"], ["received_by", "accent"], ["validated_by", "accent"]]);
const UNLINKED = { missing: "cause missing", ambiguous: "cause ambiguous", cycle: "in a cycle", not_followed: "cause not shown" };

export function story({ trace, total }) {
  if (!total) return quiet(`No fact in ${trace.zone} matches. A zone knows only what has passed through it and is still retained.`);
  const rows = trace.facts.map((fact) => row(fact, trace.facts));
  return html("div", { class: "story" },
    html("div", {},
      html("div", { class: "graph" }, graph(trace.facts), html("ol", {}, rows)),
      total > rows.length && quiet(`These are the first ${rows.length} of ${count(total)} facts; \`bsfg trace\` prints them all.`)),
    html("aside", {},
      html("div", { id: "outcomes" }, html("h3", {}, "Outcomes"), trace.subjects.map(outcomes)),
      trace.findings.length > 0 && html("div", { id: "findings" }, html("h3", {}, "Unsettled"),
        trace.findings.map((finding) => html("p", {}, pill("warn", finding.code), " ", finding.message))),
      html("div", { id: "details" }, quiet("Committed means safely stored, and nothing more. Choose a fact to see all of it."))));
}

/** A fact keeps its column until its last effect, which takes the column over. */
function columns(facts) {
  const lastEffect = new Map(facts.map((fact, index) => [fact.parent, index]));
  const [taken, column] = [new Set(), []];
  facts.forEach((fact, index) => {
    let free = 0;
    while (taken.has(free)) free += 1;
    column[index] = fact.parent !== undefined && lastEffect.get(fact.parent) === index ? column[fact.parent] : free;
    if (lastEffect.has(index)) taken.add(column[index]);
    else taken.delete(column[index]);
  });
  return column;
}

function graph(facts) {
  const column = columns(facts);
  const [x, y] = [(index) => (column[index] + 0.5) * COLUMN, (index) => (index + 0.5) * ROW];
  const edge = ({ parent }, index) => parent !== undefined && svg("path", {
    class: "wire plain",
    d: `M${x(parent)} ${y(parent)}V${y(index) - ROW / 2}Q${x(parent)} ${y(index)} ${x(index)} ${y(index)}`,
  });
  const dot = (fact, index) => svg("circle", {
    class: `dot ${fact.cause ? "loose warn" : OUTCOME_TONES.get(fact.predicate) ?? "plain"}`, cx: x(index), cy: y(index), r: 7,
  });
  const size = { width: (Math.max(...column) + 1) * COLUMN + 4, height: facts.length * ROW, "aria-hidden": true };
  return svg("svg", size, facts.map(edge), facts.map(dot));
}

function row(fact, facts) {
  const item = html("li", { class: "fact", tabindex: 0 },
    html("div", { class: "what" },
      html("div", { class: "clip" }, html("b", {}, fact.message_id), " ", fact.predicate, " ", html("code", {}, fact.object)),
      html("div", { class: "clip quiet" }, `${fact.subject} · ${fact.from_zone} → ${fact.to_zone}`)),
    fact.cause && pill("warn", UNLINKED[fact.cause]),
    fact.unordered_with !== undefined && pill("plain", `unordered with ${facts[fact.unordered_with].message_id}`),
    fact.transport.map((copy) => pill(TRANSPORT_TONES[copy.state] ?? "plain", copy.message)));
  item.addEventListener("focus", () => {
    document.querySelector(".chosen")?.classList.remove("chosen");
    item.classList.add("chosen");
    show("details", details(fact));
  });
  return item;
}

function outcomes({ subject, outcomes: all, conflicting }) {
  const outcome = (fact) => html("p", {},
    pill(OUTCOME_TONES.get(fact.predicate), fact.predicate), " ", html("code", {}, fact.object), html("br", {}),
    html("small", {}, traceLink("message_id", fact.message_id), ` from ${fact.from_zone}`,
      fact.causation_id && `, answering ${fact.causation_id}`,
      fact.transport.some((copy) => copy.state === "quarantined") && "; quarantined"));
  return [
    html("p", {}, traceLink("subject", subject), " ",
      !all.length && pill("plain", "no outcome recorded"), conflicting && pill("bad", "both accepted and rejected")),
    all.map(outcome),
  ];
}

function details(fact) {
  const field = (name, value) => value && html("p", {}, html("small", {}, name), " ", value);
  const time = (unixMs) => unixMs !== undefined && new Date(unixMs).toLocaleString("en-GB");
  return [
    html("h3", {}, traceLink("message_id", fact.message_id)),
    field("caused by", fact.causation_id && traceLink("message_id", fact.causation_id)),
    field("correlation", fact.correlation_id && traceLink("correlation_id", fact.correlation_id)),
    field("produced", time(fact.produced_at_unix_ms)),
    field("appended by", fact.appended_by),
    field("schema", fact.object_schema),
    field("media type", fact.object_media_type),
    Object.entries(fact.labels ?? {}).map(([name, value]) => field("label", `${name} = ${value}`)),
    (fact.artifacts ?? []).map((digest) => field("artifact", digest)),
    fact.transport.map((copy) => field(`${fact.stream} ${copy.place} #${copy.offset}`, copy.message)),
    html("pre", {}, fact.object),
  ];
}

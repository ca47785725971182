// A trace: what was made of each subject, and then every fact, causes first.

import { traceLink } from "../address.js";
import { html } from "../dom.js";
import { count, counted } from "../format.js";
import { badge, command, cutShort, fold, quiet } from "../parts.js";
import { factLine, keyOf } from "./fact.js";
import { lanes } from "./lanes.js";

const SUBJECTS_SHOWN = 3;
const FINDINGS_SHOWN = 3;
const KINDS = { message_id: "message id", correlation_id: "correlation", subject: "subject" };
const UNLINKED = {
  missing: "cause missing",
  ambiguous: "cause ambiguous",
  cycle: "in a cycle",
  not_followed: "cause not shown",
};
/** @type {Record<Verdict, Standing>} */
const VERDICTS = {
  conflicting: { tone: "bad", word: "both accepted and rejected" },
  rejected: { tone: "bad", word: "rejected" },
  unanswered: { tone: "plain", word: "no outcome recorded" },
  undecided: { tone: "accent", word: "answered, not yet accepted" },
  accepted: { tone: "good", word: "accepted" },
};

/** @param {Story | null} story */
export function outcomes(story) {
  if (!story) return null;
  const { subjects, tally, findings } = story;
  const [first, rest] = [subjects.shown.slice(0, SUBJECTS_SHOWN), subjects.shown.slice(SUBJECTS_SHOWN)];
  const unsearched = findings.shown.find(({ code }) => code === "more_outcomes");
  return [
    subjects.total > 1 &&
      html(
        "p",
        { class: "tally" },
        `${counted(subjects.total, "subject")}: `,
        tally.map(([verdict, number]) => badge(VERDICTS[verdict].tone, `${count(number)} ${VERDICTS[verdict].word}`)),
      ),
    unsearched && html("p", { class: "cut", "data-key": "unsearched" }, `Cut short: ${unsearched.message}.`),
    first.map(subject),
    rest.length > 0 && fold("subjects", counted(rest.length, "more subject"), rest.map(subject)),
    cutShort(subjects, "subjects, the most pressing"),
  ];
}

/** @param {Subject} shown */
function subject({ subject: name, verdict, destinations, outcomes: facts }) {
  const answers = destinations.map(
    ({ zone, outcomes: predicates }) => `${zone}: ${predicates.join(", ") || "no outcome"}`,
  );
  return html(
    "div",
    { class: "subject", "data-key": name },
    html("h3", {}, badge(VERDICTS[verdict].tone, VERDICTS[verdict].word), " ", traceLink("subject", name)),
    answers.length > 1 && quiet(answers.join(" · ")),
    facts.shown.map((fact) => factLine(fact)),
    cutShort(facts, "outcomes"),
  );
}

/** @param {Story | null} story */
export function steps(story) {
  if (!story) return quiet("No fact here has that id, correlation or subject. A zone knows only what it retains.");
  const { value, by, also, facts, findings } = story;
  const gutters = lanes(facts.shown);
  const ids = new Map(facts.shown.map(({ index, message_id: id }) => [index, id]));
  const chosen = by === "message_id" && facts.shown.find((step) => step.message_id === value);
  const row = (/** @type {Step} */ step, /** @type {number} */ position) => {
    const skipped = step.index - (facts.shown[position - 1]?.index ?? -1) - 1;
    const marks = [
      step.cause && badge("warn", UNLINKED[step.cause]),
      step.unordered_with !== undefined &&
        badge("plain", `unordered with ${ids.get(step.unordered_with) ?? "one not shown"}`),
    ];
    return [
      skipped > 0 && html("li", { class: "cut" }, `${counted(skipped, "fact")} not shown`),
      html(
        "li",
        { class: step === chosen ? "step chosen" : "step", "data-key": keyOf(step) },
        gutters[position],
        factLine(step, { marks, isOpen: step === chosen }),
      ),
    ];
  };
  const finding = (/** @type {{code: string, message: string}} */ { code, message }) =>
    html("p", {}, badge("warn", code), " ", message);
  const later = findings.shown.slice(FINDINGS_SHOWN);
  return [
    html(
      "p",
      { class: "found" },
      `${counted(facts.total, "fact")} for the ${KINDS[by]} `,
      html("b", {}, value),
      ". ",
      also.map((kind) => [traceLink(kind, value, `It is also a ${KINDS[kind]}.`), " "]),
    ),
    cutShort(facts, "facts: the earliest, and any that were rejected, quarantined or dropped"),
    findings.total > 0 &&
      html(
        "div",
        { class: "findings", "data-key": "findings" },
        findings.shown.slice(0, FINDINGS_SHOWN).map(finding),
        later.length > 0 && fold("findings", `${count(later.length)} more unsettled`, later.map(finding)),
        cutShort(findings, "things that are unsettled"),
      ),
    html("ol", { class: "steps" }, facts.shown.map(row)),
    command(story.command),
  ];
}

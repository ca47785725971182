// What the zone itself has: its disk and logs, consumers, connectors and evidence.

import { href } from "../address.js";
import { html } from "../dom.js";
import { ago, bytes, count, counted, duration, logName } from "../format.js";
import { badge, longTable, quiet, table } from "../parts.js";

const LOGS_SHOWN = 5;
const CONSUMERS_SHOWN = 8;
/** @type {Map<string, Tone>} */
const CONNECTOR_TONES = new Map([
  ["running", "good"],
  ["standing_by", "good"],
  ["starting", "plain"],
  ["waiting", "warn"],
]);

/** @param {number} percent */
const meter = (percent) =>
  html(
    "span",
    { class: "fill" },
    html("meter", { value: percent.toFixed(0), max: 100, low: 80, high: 95, optimum: 0, "aria-label": "Fill" }),
    `${percent.toFixed(0)}%`,
  );

/** @param {Log} log */
const logLink = (log) =>
  html("a", { href: href({ view: "facts", stream: log.stream, outbox: log.outbox ?? "" }) }, logName(log));

/** @param {State} state */
export function storage({ status: { disk, artifacts, logs } }) {
  const gauge = (/** @type {string} */ name, /** @type {number} */ share, /** @type {string} */ words) =>
    html("p", { class: "gauge" }, html("b", {}, name), meter(100 * share), html("span", {}, words));
  const used = logs.filter((log) => log.head_offset > 0);
  const rows = used
    .sort((a, b) => Math.round(b.fill_percent) - Math.round(a.fill_percent))
    .map((log) => ({
      key: logName(log),
      cells: [
        logLink(log),
        count(log.head_offset + 1 - log.first_offset),
        meter(log.fill_percent),
        duration(log.seconds_left),
        duration(log.duplicate_horizon_seconds),
      ],
    }));
  const files = `${counted(artifacts.count, "file")}, ${bytes(artifacts.bytes)} of ${bytes(artifacts.quota_bytes)}`;
  return [
    disk
      ? gauge(
          "Disk",
          1 - disk.available_bytes / disk.total_bytes,
          `room for ${bytes(disk.available_bytes)} more, of ${bytes(disk.total_bytes)}`,
        )
      : quiet("The gateway does not know how much room its storage has."),
    artifacts.count + artifacts.bytes > 0 &&
      gauge(
        "Artifacts",
        artifacts.bytes / artifacts.quota_bytes,
        artifacts.damaged ? `${files}, ${count(artifacts.damaged)} damaged` : files,
      ),
    rows.length
      ? longTable(["Log", "Facts", "Fill", "Full in", "Oldest"], rows, LOGS_SHOWN)
      : quiet("No log has been used yet."),
  ];
}

/** @param {State} state */
export function consumerTable({ status }) {
  const all = status.logs.flatMap((log) => log.consumers.filter((it) => !it.is_peer).map((it) => ({ log, ...it })));
  // By whole minutes, so that those which keep up do not change places.
  const minutes = (/** @type {Consumer} */ consumer) => Math.floor((consumer.lag_seconds ?? 0) / 60);
  const rows = all
    .sort((a, b) => minutes(b) - minutes(a))
    .map(({ log, name, unconfirmed, lag_seconds: lag, leased, filter }) => ({
      key: `${logName(log)} ${name}`,
      cells: [
        name,
        logLink(log),
        count(unconfirmed),
        duration(lag),
        leased ? "has the lease" : "–",
        filter && html("code", {}, filter),
      ],
    }));
  return (
    rows.length > 0 && longTable(["Consumer", "Log", "Unconfirmed", "Lag", "Worker", "Filter"], rows, CONSUMERS_SHOWN)
  );
}

/** @param {State} state */
export function connectorTable({ status }) {
  const toneOf = (/** @type {Connector} */ { state }) => CONNECTOR_TONES.get(state) ?? "bad";
  const sorted = status.connectors.toSorted((a, b) => Number(toneOf(a) === "good") - Number(toneOf(b) === "good"));
  const rows = sorted.map((it) => ({
    key: it.name,
    cells: [
      it.name,
      `${it.kind} ${it.direction}`,
      badge(toneOf(it), it.state.replace("_", " ")),
      count(it.facts),
      ago(it.last_progress_unix_ms, status),
      quarantined(it.quarantined),
      [toneOf(it) !== "good" && it.last_error, it.notice].filter(Boolean).join("; "),
    ],
  }));
  return (
    rows.length > 0 && table(["Connector", "Kind", "State", "Facts", "Last progress", "In quarantine", "Note"], rows)
  );
}

/** @param {number} facts */
export const quarantined = (facts) => (facts ? html("a", { href: href({ view: "quarantine" }) }, count(facts)) : "0");

/** @param {State} state */
export function evidenceTable({ status: { evidence = [] } }) {
  const fault = (/** @type {number} */ facts) => (facts ? badge("bad", count(facts)) : "0");
  const sorted = evidence.toSorted((a, b) => b.unproven + b.missing - a.unproven - a.missing);
  const rows = sorted.map(
    ({ zone, stream, role, key, proven, unproven, missing, waiting, tail_proven: isTailProven }) => ({
      key: `${role} ${stream} ${zone}`,
      cells:
        role === "signs"
          ? [`Signs for ${zone}`, stream, `${count(proven)} signed`, "", "", count(waiting), "", html("code", {}, key)]
          : [
              `Trusts ${zone}`,
              stream,
              `${count(proven)} proven`,
              fault(unproven),
              fault(missing),
              count(waiting),
              isTailProven ? "proven" : "not proven",
              html("code", {}, key),
            ],
    }),
  );
  return (
    rows.length > 0 && table(["Flow", "Stream", "Facts", "Unproven", "Missing", "On their way", "Tail", "Key"], rows)
  );
}

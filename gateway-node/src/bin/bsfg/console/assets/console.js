// Keeps the page up to date, and shows the trace that its address names.

import { chart } from "./backlog.js";
import { ask, clock, count, duration, html, pill, quiet, show, table, traceLink, visible } from "./dom.js";
import { diagram } from "./links.js";
import { story } from "./trace.js";

const REFRESH_MS = 1000;
const form = document.getElementById("query");
const cell = (...content) => html("td", {}, content);
const orDash = (seconds) => (seconds === null ? "–" : duration(seconds));

function alertRow(alert, now) {
  return html("div", { class: "alert" },
    html("b", {}, alert.code),
    html("span", {}, alert.message),
    html("span", { class: "quiet" }, `for ${duration((now - alert.since_unix_ms) / 1000)} · `,
      html("code", {}, `bsfg alert ack ${alert.id}`)));
}

function logRows(log) {
  const consumerRow = (consumer) => html("tr", { class: "consumer" },
    cell(`↳ ${consumer.name}`),
    html("td", { colspan: 4 }, consumer.unconfirmed
      ? `${count(consumer.unconfirmed)} unconfirmed, the oldest for ${orDash(consumer.lag_seconds)}`
      : "has confirmed everything"));
  const fill = log.fill_percent.toFixed(0);
  return [
    html("tr", {},
      cell(log.outbox === null ? `${log.stream} inbox` : `${log.stream} to ${log.outbox}`),
      cell(count(log.head_offset + 1 - log.first_offset)),
      cell(html("meter", { value: fill, max: 100, low: 80, high: 95, optimum: 0 }), `${fill}%`),
      cell(orDash(log.seconds_left)),
      cell(orDash(log.duplicate_horizon_seconds))),
    log.consumers.filter((consumer) => !consumer.is_peer).map(consumerRow),
  ];
}

function connectorRow(connector, now) {
  const tone = { running: "good", standing_by: "good", starting: "warn", waiting: "warn" }[connector.state] ?? "bad";
  const at = connector.last_progress_unix_ms;
  const notes = [tone !== "good" && connector.last_error, connector.notice];
  return html("tr", {},
    cell(connector.name),
    cell(`${connector.kind} ${connector.direction}`),
    cell(pill(tone, connector.state.replace("_", " "))),
    cell(count(connector.facts)),
    cell(at === null ? "–" : `${duration((now - at) / 1000)} ago`),
    cell(count(connector.quarantined)),
    cell(notes.filter(Boolean).join("; ")));
}

function factRow(fact) {
  return html("tr", { title: visible(`${fact.from_zone} → ${fact.to_zone}: ${fact.object}`) },
    cell(html("span", { class: "quiet" }, clock(fact.committed_at_unix_ms))),
    cell(traceLink("message_id", fact.message_id)),
    cell(traceLink("subject", fact.subject)),
    cell(fact.predicate),
    cell(fact.correlation_id && traceLink("correlation_id", fact.correlation_id)));
}

function summary({ alerts, links }) {
  const troubled = links.filter((link) => link.state !== "up").length;
  if (alerts.length) return pill("bad", alerts.length === 1 ? "1 alert" : `${alerts.length} alerts`);
  return troubled ? pill("warn", `${troubled} of ${links.length} links not up`) : pill("good", "no alerts");
}

function render({ status, history, recent, recent_error: recentError }) {
  document.title = visible(`${status.alerts.length ? `(${status.alerts.length}) ` : ""}${status.zone} · BSFG`);
  show("zone", status.zone);
  show("summary", summary(status));
  show("about", `bsfg ${status.version} · up ${duration(status.uptime_seconds)} · read-only`);
  show("alerts", status.alerts.map((alert) => alertRow(alert, status.now_unix_ms)));
  show("links", diagram(status));
  show("backlog", chart(status, history));
  const used = status.logs.filter((log) => log.head_offset || log.consumers.some((consumer) => !consumer.is_peer));
  show("logs", used.length
    ? table(["Log", "Facts", "Fill", "Full in", "Horizon"], used.map(logRows))
    : quiet("No log has been used yet."));
  document.getElementById("connectors").parentElement.hidden = !status.connectors.length;
  show("connectors", table(["Connector", "Kind", "State", "Facts", "Last progress", "In quarantine", ""],
    status.connectors.map((connector) => connectorRow(connector, status.now_unix_ms))));
  show("recent", recent.length
    ? table(["Stored", "Id", "Subject", "Predicate", "Correlation"], recent.map(factRow))
    : quiet(recentError ?? "No facts yet."));
}

async function refresh() {
  const failure = await ask("state").then(render).then(() => null, (error) => error);
  document.body.classList.toggle("stale", failure !== null);
  document.getElementById("offline").hidden = failure === null;
  if (failure) {
    show("summary", pill("bad", "offline"));
    show("offline", `What is shown is out of date: ${failure.message}`);
  }
  setTimeout(refresh, REFRESH_MS);
}

async function showTrace() {
  const { hash } = location;
  const query = new URLSearchParams(hash.slice(1));
  if (!query.has("value")) return;
  for (const name of ["by", "value", "order_by"]) form.elements[name].value = query.get(name) ?? "";
  show("trace", quiet("Tracing…"));
  const request = { [query.get("by")]: query.get("value"), order_by: query.get("order_by") ?? "" };
  const content = await ask("trace", request).then(story, (error) => html("div", { class: "alert" }, error.message));
  // The answer to an earlier question must not replace that to a later one.
  if (hash !== location.hash) return;
  show("trace", content);
  form.scrollIntoView({ block: "start" });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  history.pushState(null, "", `#${new URLSearchParams(new FormData(form))}`);
  showTrace();
});
addEventListener("hashchange", showTrace);
refresh().then(showTrace);

// Keeps the zone's state up to date, and shows the view that the address names.

import { current, go } from "./address.js";
import { find, html, redraw, visible } from "./dom.js";
import { follow } from "./feed.js";
import { duration } from "./format.js";
import { Panel } from "./panel.js";
import { quiet } from "./parts.js";
import { chart } from "./views/backlog.js";
import {
  factsPage,
  factsQuery,
  filterFields,
  filterPlace,
  recentFacts,
  unansweredList,
  unansweredQuery,
} from "./views/browse.js";
import { concernList } from "./views/concerns.js";
import { headline, verdict } from "./views/health.js";
import { connectorTable, consumerTable, evidenceTable, storage } from "./views/holdings.js";
import { siteMap } from "./views/map.js";
import { quarantineList } from "./views/quarantine.js";
import { outcomes, steps } from "./views/trace.js";
import { linkTable, zoneTable } from "./views/zones.js";

/** @import { Freshness, Question } from "./feed.js" */

/** @type {[Panel, (state: State) => Child][]} */
const statePanels = [
  [new Panel("map"), siteMap],
  [new Panel("concerns"), concernList],
  [new Panel("backlog"), chart],
  [new Panel("storage"), storage],
  [new Panel("connectors"), connectorTable],
  [new Panel("consumers"), consumerTable],
  [new Panel("evidence"), evidenceTable],
  [new Panel("links"), linkTable],
  [new Panel("zones"), zoneTable],
];
const panels = {
  recent: new Panel("recent"),
  facts: new Panel("facts"),
  unanswered: new Panel("unanswered"),
  quarantine: new Panel("quarantine"),
  outcomes: new Panel("outcomes"),
  trace: new Panel("trace"),
};
const searchBox = find("#search input", HTMLInputElement);
const orderBox = find("#order input", HTMLInputElement);

/** @type {State | null} */
let latest = null;
let visit = new AbortController();
/** @type {Map<string, number>} */
const scrollPositions = new Map();

/** @param {State} state */
function showState(state) {
  const { status } = state;
  const isFirst = !latest;
  latest = state;
  redraw(find("#zone", HTMLElement), status.zone);
  redraw(find("#summary", HTMLElement), verdict(state));
  redraw(find("#about", HTMLElement), `bsfg ${status.version} · up ${duration(status.uptime_seconds)} · read-only`);
  for (const [panel, view] of statePanels) panel.show(view(state));
  if (isFirst) showView(state);
}

/** @param {Freshness} freshness */
function showFreshness({ doubt, asOf }) {
  const banner = find("#stale", HTMLElement);
  banner.hidden = !doubt;
  redraw(banner, doubt && [html("b", {}, asOf ? `Out of date since ${asOf}: ` : "No status yet: "), doubt]);
  document.body.classList.toggle("stale", Boolean(doubt));
  if (latest) document.title = visible(`${doubt ? "Out of date" : headline(latest)} · ${latest.status.zone} · BSFG`);
}

/**
 * Keeps panels up to date with the answers to a question, until the user goes elsewhere.
 * @template T
 * @param {Question} question
 * @param {[Panel, (answer: T) => Child][]} views
 */
function watch(question, views) {
  follow(
    { ...question, isCostly: true, signal: visit.signal },
    (/** @type {T} */ answer) => views.forEach(([panel, view]) => panel.show(view(answer))),
    (freshness) => views.forEach(([panel]) => panel.review(freshness)),
  );
}

/** @param {"facts" | "unanswered"} view @param {Status} status */
function showFilter(view, status) {
  find(`#${view}-filter`, HTMLFormElement).replaceChildren(...filterFields(view, current(), status));
  panels[view].reset(quiet("Searching…"));
}

/** @param {State} state */
function showView(state) {
  visit.abort();
  visit = new AbortController();
  const place = current();
  const named = ["zones", "facts", "unanswered", "quarantine"].find((view) => view === place.get("view"));
  const view = place.has("value") ? "trace" : (named ?? "site");
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("data-view") === view ? "page" : "false");
  }
  for (const part of document.querySelectorAll(".view"))
    part.toggleAttribute("hidden", part.getAttribute("data-view") !== view);
  [searchBox.value, orderBox.value] = [place.get("value") ?? "", place.get("order_by") ?? ""];

  if (view === "site") {
    watch({ path: "recent" }, [[panels.recent, recentFacts]]);
  } else if (view === "zones") {
    for (const [panel, draw] of statePanels) panel.show(draw(state));
    document.querySelector("tr.chosen")?.scrollIntoView({ block: "center" });
  } else if (view === "facts") {
    showFilter(view, state.status);
    const body = factsQuery(place, state.status);
    watch({ path: "facts", body }, [[panels.facts, (/** @type {FactsPage} */ page) => factsPage(page, body)]]);
  } else if (view === "unanswered") {
    showFilter(view, state.status);
    watch({ path: "unanswered", body: unansweredQuery(place) }, [[panels.unanswered, unansweredList]]);
  } else if (view === "quarantine") {
    panels.quarantine.reset(quiet("Asking…"));
    watch({ path: "quarantine" }, [[panels.quarantine, quarantineList]]);
  } else {
    panels.outcomes.reset(null);
    panels.trace.reset(quiet("Tracing…"));
    const body = { value: place.get("value"), by: place.get("by"), order_by: orderBox.value };
    watch({ path: "trace", body }, [
      [panels.outcomes, outcomes],
      [panels.trace, steps],
    ]);
  }
}

/** @param {string} id @param {(form: HTMLFormElement) => Parameters<typeof go>[0]} place */
function onSubmit(id, place) {
  const form = find(`#${id}`, HTMLFormElement);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    go(place(form));
  });
}

onSubmit("search", () => ({ value: searchBox.value }));
onSubmit("order", () => ({ ...Object.fromEntries(current()), order_by: orderBox.value.trim() }));
onSubmit("facts-filter", (form) => filterPlace("facts", form));
onSubmit("unanswered-filter", (form) => filterPlace("unanswered", form));

history.scrollRestoration = "manual";
addEventListener("hashchange", ({ oldURL }) => {
  if (!latest) return;
  const wasInView = document.activeElement?.closest(".view");
  scrollPositions.set(new URL(oldURL).hash, scrollY);
  showView(latest);
  if (!current().has("zone")) scrollTo(0, scrollPositions.get(location.hash) ?? 0);
  // What had the focus may be gone, and the keyboard must not have to start again at the top.
  if (wasInView) find(".view:not([hidden])", HTMLElement).focus({ preventScroll: true });
});

follow({ path: "state" }, showState, showFreshness);

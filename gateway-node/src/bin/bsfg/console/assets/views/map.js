// The site as a tree: this zone, a branch for each link, and the zones that lie beyond it.

import { zoneLink } from "../address.js";
import { html } from "../dom.js";
import { ago, count, counted, duration } from "../format.js";
import { badge, fold, quiet } from "../parts.js";
import { flow, stopsOf } from "./flow.js";
import { hasOwnTrouble, members, rank } from "./health.js";

/** @import { Member } from "./health.js" */

/** So many of a list of zones are drawn in full, and the rest only named. */
const DRAWN_MAX = 5;
/** More names than this are folded away. */
const NAMED_MAX = 12;
const FLOWS_MAX = 2;

/** @param {State} state */
export function siteMap(state) {
  const { status } = state;
  const all = members(state);
  if (!all.length) return quiet("This zone has no peers. Add one with ", html("code", {}, "bsfg peer add"), ".");
  const neighbours = new Set(status.links.map(({ peer }) => peer));
  // A zone that has no route from here is known by where its facts are held.
  const sideOf = (/** @type {Member} */ { name, link, zone }) =>
    link ? name : (zone?.via ?? zone?.stops.map(({ at }) => at).find((at) => neighbours.has(at)));
  // The members are in order, so each side comes where its worst member does.
  const sides = [...new Set(all.map(sideOf))].map((side) => all.filter((member) => sideOf(member) === side));
  const drawn = sides.slice(0, drawnCount(sides.map(([worst]) => worst)));
  return html(
    "div",
    { class: "map" },
    html(
      "div",
      { class: "node accent here" },
      html("b", { class: "name" }, status.zone),
      html("small", {}, "this zone"),
    ),
    html(
      "ul",
      { class: "tree" },
      drawn.map((side) => branch(side, status)),
      names(sides.slice(drawn.length).flat()),
    ),
  );
}

/**
 * Where all of a list do not fit, those with no trouble of their own make way.
 * @param {(Member | undefined)[]} list
 */
function drawnCount(list) {
  if (list.length <= DRAWN_MAX) return list.length;
  return Math.min(DRAWN_MAX, list.filter((member) => member && hasOwnTrouble(member)).length);
}

/** @param {Member[]} side @param {Status} status */
function branch(side, status) {
  const neighbour = side.find(({ link }) => link);
  const beyond = side.filter((member) => member !== neighbour);
  const drawn = beyond.slice(0, drawnCount(beyond));
  const twig = (/** @type {Member} */ member) =>
    html("li", { "data-key": member.name }, node(member, status, neighbour?.name));
  return html(
    "li",
    { class: "branch", "data-key": neighbour?.name ?? "" },
    neighbour?.link
      ? wire(neighbour.link, neighbour)
      : html("div", { class: "wire plain broken" }, html("b", {}, "no route")),
    neighbour && node(neighbour, status, neighbour.name),
    beyond.length > 0 && html("ul", { class: "tree beyond" }, drawn.map(twig), names(beyond.slice(drawn.length))),
  );
}

/** @param {Link} link @param {Standing} standing */
function wire({ state, transport, waiting, lag_seconds: lag, incoming, quarantined }, { tone }) {
  const traffic = [
    waiting ? `${count(waiting)} waiting${lag && lag >= 1 ? ` for ${duration(lag)}` : ""}` : "nothing waiting",
    incoming && `${count(incoming)} incoming`,
    quarantined && `${count(quarantined)} in quarantine`,
  ];
  const style = state !== "up" ? "bad broken" : waiting && tone !== "good" ? tone : "good";
  return html(
    "div",
    { class: `wire ${style}` },
    html("b", {}, [state, transport].filter(Boolean).join(" · ")),
    html("small", {}, traffic.filter(Boolean).join(", ")),
  );
}

/** @param {Member} member @param {Status} status @param {string | undefined} via */
function node(member, status, via) {
  const { name, tone, word, zone, link } = member;
  const stops = stopsOf(member, status).filter((stop) => stop.waiting || !(stop.link_down && stop.at === status.zone));
  const heard = zone?.reachable === false ? zone.last_heard_unix_ms : null;
  const notes = [
    link?.kind === "device" && "device",
    heard !== null && `last heard ${ago(heard, status)}`,
    !link && zone?.backlog ? `${count(zone.backlog)} waiting there` : "",
  ];
  return html(
    "div",
    { class: `node ${tone}`, "data-key": name },
    zoneLink(name),
    badge(tone, word),
    notes.map((note) => note && html("small", {}, note)),
    stops.slice(0, FLOWS_MAX).map((stop) => flow(stop, status.zone, via)),
    stops.length > FLOWS_MAX && html("small", {}, `and ${counted(stops.length - FLOWS_MAX, "more flow")}`),
  );
}

/** @param {Member} member */
function chip({ name, tone, link, zone }) {
  const waiting = link?.waiting || zone?.waiting;
  return html(
    "span",
    { class: `chip ${tone}`, "data-key": name },
    zoneLink(name),
    waiting ? ` ${count(waiting)} waiting` : "",
  );
}

/**
 * The zones that are not drawn in full, in one group for each way of standing.
 * @param {Member[]} list
 */
function names(list) {
  const sorted = list.toSorted((a, b) => rank(a) - rank(b));
  return [...new Set(sorted.map(({ word }) => word))].map((word) => {
    const group = sorted.filter((member) => member.word === word);
    const label = badge(group[0]?.tone ?? "plain", `${count(group.length)} ${word}`);
    const chips = html("div", { class: "chips" }, group.map(chip));
    return html(
      "li",
      { class: "group", "data-key": `all that are ${word}` },
      group.length > NAMED_MAX ? fold(word, label, chips) : [label, chips],
    );
  });
}

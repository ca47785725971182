// A flow that has stopped, drawn from its origin to where it is held, and on to where it should go.

import { html } from "../dom.js";
import { count } from "../format.js";
import { isQuarantine } from "./health.js";

/** @import { Member } from "./health.js" */

/**
 * Those that end at a zone, and those that this zone holds for it on behalf of others.
 * @param {Member} member @param {Status} status
 * @returns {Stop[]}
 */
export function stopsOf({ name, zone }, status) {
  const known = status.zones.flatMap(({ stops }) => stops);
  const relayed = status.holds
    .filter(({ peer, cause }) => peer === name && cause)
    .flatMap(({ stream, flows, waiting }) =>
      flows
        .filter(([from, to]) => !known.some((stop) => stop.from === from && stop.to === to))
        // Flows that share a siding are not counted apart.
        .map(([from, to]) => ({
          stream,
          from,
          to,
          at: status.zone,
          next: name,
          waiting: flows.length > 1 ? 0 : waiting,
          link_down: false,
        })),
    );
  const held = [...(zone?.stops ?? []), ...relayed];
  // A stop with no facts is what any would meet, which those that wait show already.
  return held.some(({ waiting }) => waiting) ? held.filter(({ waiting, stream }) => waiting || stream) : held;
}

/**
 * Only the zones that this one knows to be on the way are drawn.
 * @param {Stop} stop
 * @param {string} here
 * @param {string | null | undefined} via The neighbour that the flow passes.
 */
export function flow(stop, here, via) {
  const { stream, from, to, at, next, waiting, link_down: isLinkDown } = stop;
  const hasPassed = from === here ? at !== here : at === here && next === null && via !== to;
  const before = new Set([from, hasPassed && via, at]);
  const after = new Set([next, to === here && next !== here && via, to].filter((zone) => !before.has(zone ?? false)));
  const hop = (/** @type {string} */ zone, /** @type {string} */ style, /** @type {Child} */ note = null) =>
    html("li", { class: style }, html("span", {}, zone, note));
  const held =
    (waiting > 0 || !isLinkDown) &&
    html("b", {}, waiting ? `${count(waiting)} ${isQuarantine(stop) ? "quarantined" : "held"}` : "stops here");
  const label = `${stream ?? "All"} facts from ${from} to ${to} stop in ${at}`;
  return html(
    "ol",
    { class: "flow", "aria-label": label, "data-key": label },
    [...before].map((zone) => zone && (zone === at ? hop(zone, "holder", held) : hop(zone, "passed"))),
    [...after].map((zone) => zone && hop(zone, "ahead")),
    stream && stream !== "operational" && html("small", {}, stream),
  );
}

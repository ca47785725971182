// Each thing that is wrong, with what to do about it and the commands for that.

import { html } from "../dom.js";
import { count, duration } from "../format.js";
import { badge, command, fold } from "../parts.js";
import { toneOf } from "./health.js";

/** One cause can raise the same alert for a hundred zones. After this many, they are folded away. */
const ALIKE_MAX = 2;
const STANDINGS = {
  early: "no alert here so far",
  reported: "in another zone",
  acknowledged: "acknowledged, and still so",
};

/** @param {State} state */
export function concernList({ status, concerns }) {
  const kindOf = (/** @type {Concern} */ concern) => `${concern.code} ${concern.standing === "reported"}`;
  return [...new Set(concerns.map(kindOf))].map((kind) => {
    const alike = concerns.filter((concern) => kindOf(concern) === kind);
    const [first, rest] = [alike.slice(0, ALIKE_MAX), alike.slice(ALIKE_MAX)];
    const entries = (/** @type {Concern[]} */ some) => some.map((concern) => entry(concern, status));
    return [entries(first), rest[0] && fold(kind, `${count(rest.length)} more ${rest[0].code}`, entries(rest))];
  });
}

/** @param {Concern} concern @param {Status} status */
function entry(concern, status) {
  const { id, code, peer, message, standing, since_unix_ms: since } = concern;
  const age = standing === "alert" ? `for ${duration((status.now_unix_ms - since) / 1000)}` : STANDINGS[standing];
  // These are the manual's words. The message may have anybody's, so nothing in it is set as a command.
  const advice = concern.what_to_do.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
  return html(
    "article",
    { class: `concern ${toneOf(concern)}`, "data-key": id },
    html(
      "div",
      {},
      html("h3", {}, badge(toneOf(concern), code), " ", peer, " ", html("small", {}, age)),
      html("p", { class: "message" }, message),
      html("p", { class: "advice" }, advice),
    ),
    html(
      "div",
      {},
      concern.commands.map(command),
      concern.acknowledgement && fold("acknowledge", "Acknowledge", command(concern.acknowledgement)),
    ),
  );
}

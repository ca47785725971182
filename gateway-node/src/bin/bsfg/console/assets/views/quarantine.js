// The quarantine, with a group for each source and reason.

import { traceLink } from "../address.js";
import { html } from "../dom.js";
import { counted } from "../format.js";
import { badge, command, cutShort, quiet } from "../parts.js";

/** @param {Quarantine} quarantine */
export function quarantineList({ groups, commands }) {
  if (!groups.total) return quiet("Nothing is in quarantine.");
  return [groups.shown.map(group), cutShort(groups, "groups"), commands.map(command)];
}

/** @param {QuarantineGroup} group */
function group({ stream, peer, connector, reason, remedy, facts, command: show }) {
  const source = connector ? `the connector ${connector}` : peer;
  const entries = facts.shown.map(({ id, message_id: messageId }) =>
    html(
      "span",
      { class: "chip plain", "data-key": id },
      html("code", {}, id),
      " ",
      connector ? messageId : messageId && traceLink("message_id", messageId),
    ),
  );
  return html(
    "article",
    { class: "concern warn", "data-key": JSON.stringify([stream, source, reason, remedy]) },
    html(
      "div",
      {},
      html("h3", {}, badge("warn", reason), ` ${counted(facts.total, `${stream} fact`)} from ${source}`),
      remedy && html("p", { class: "advice" }, remedy),
      html("div", { class: "chips" }, entries),
      cutShort(facts, "facts"),
    ),
    html("div", {}, command(show)),
  );
}

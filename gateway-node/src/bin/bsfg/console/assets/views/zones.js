// Every link and every zone, with the columns of `bsfg status` and of `bsfg status --fleet`.

import { current } from "../address.js";
import { ago, count, duration } from "../format.js";
import { badge, quiet, table } from "../parts.js";
import { FIRST_RELEASE, members } from "./health.js";
import { quarantined } from "./holdings.js";

/** @param {State} state */
export function linkTable(state) {
  const chosen = current().get("zone");
  const rows = members(state).flatMap(({ name, tone, word, link }) =>
    link
      ? {
          key: name,
          isChosen: name === chosen,
          cells: [
            name,
            badge(tone, word === link.state ? word : `${link.state}, ${word}`),
            [link.kind, link.transport].filter(Boolean).join(" · "),
            count(link.waiting),
            link.lag_seconds === null ? "unknown" : duration(link.lag_seconds),
            link.incoming === null ? "unknown" : count(link.incoming),
            ago(link.last_progress_unix_ms, state.status),
            quarantined(link.quarantined),
            link.state === "down" && link.last_error,
          ],
        }
      : [],
  );
  const headings = ["Link", "State", "Kind", "Waiting", "Lag", "Incoming", "Last progress", "In quarantine", "Cause"];
  return rows.length ? table(headings, rows) : quiet("This zone has no peers or devices.");
}

/** @param {State} state */
export function zoneTable(state) {
  if (state.release === "first") return quiet(FIRST_RELEASE);
  const chosen = current().get("zone");
  const rows = members(state).flatMap(({ name, tone, word, zone }) =>
    zone
      ? {
          key: name,
          isChosen: name === chosen,
          cells: [
            name,
            badge(tone, word),
            zone.reachable === null ? "unknown" : zone.reachable ? "yes" : "no",
            zone.reachable ? "now" : ago(zone.last_heard_unix_ms, state.status),
            count(zone.waiting),
            zone.version ?? "–",
            zone.alerts.join(", ") || (zone.version ? "none" : "–"),
            zone.trouble,
          ],
        }
      : [],
  );
  const headings = ["Zone", "State", "Reachable", "Last heard", "Waiting", "Version", "Alerts", "Trouble"];
  return rows.length ? table(headings, rows) : quiet("This zone knows of no other.");
}

// The zone and its links, as a diagram: one wire out and one wire in for each neighbour.

import { clip, count, duration, quiet, svg } from "./dom.js";

const [WIDTH, ROW, ZONE, PEER] = [640, 84, 130, 180];
const TONES = { up: "good", paused: "warn", stalled: "bad", down: "bad" };
/** A link counts as moving for this long after a fact has crossed it. */
const MOVING_MS = 3000;

export function diagram(status) {
  if (!status.links.length) return quiet("This zone has no peers or devices. Add one with `bsfg peer add`.");
  // Those in trouble come first, in case there are hundreds.
  const links = status.links.toSorted((a, b) => (a.state === "up") - (b.state === "up"));
  const height = links.length * ROW;
  const middle = Math.min(height / 2, 1.5 * ROW);
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": "The zone and its links" },
    svg("rect", { class: "box accent", x: 1, y: 8, width: ZONE, height: height - 16, rx: 10 }),
    label("name", ZONE / 2, middle, "middle", status.zone, 13),
    label("quiet", ZONE / 2, middle + 16, "middle", "this zone"),
    links.map((link, row) => neighbour(link, row * ROW + ROW / 2, status.now_unix_ms)));
}

function neighbour(link, y, now) {
  const [left, right] = [ZONE + 10, WIDTH - PEER - 10];
  const since = link.last_progress_unix_ms === null ? null : now - link.last_progress_unix_ms;
  const isMoving = since !== null && since < MOVING_MS;
  const style = ["down", "stalled"].includes(link.state) ? "broken" : isMoving ? "flowing" : "";
  const wire = (from, to, at) => {
    const back = Math.sign(from - to) * 7;
    return [
      svg("path", { class: `wire ${style}`, d: `M${from} ${at}H${to}` }),
      svg("path", { class: "wire", d: `M${to + back} ${at - 4}L${to} ${at}L${to + back} ${at + 4}` }),
    ];
  };
  const age = link.lag_seconds >= 1 ? `, the oldest for ${duration(link.lag_seconds)}` : "";
  const outgoing = link.waiting ? `${count(link.waiting)} waiting${age}` : "nothing waiting";
  const incoming = [
    link.incoming === null ? "incoming unknown" : link.incoming ? `${count(link.incoming)} incoming` : "nothing incoming",
    link.quarantined && `${count(link.quarantined)} in quarantine`,
  ];
  const x = WIDTH - PEER + 12;
  return svg("g", { class: `link ${TONES[link.state]}` },
    link.state !== "up" && link.last_error && svg("title", {}, link.last_error),
    wire(left, right, y - 7),
    wire(right, left, y + 7),
    label(link.waiting ? "toned" : "quiet", (left + right) / 2, y - 15, "middle", outgoing),
    label("quiet", (left + right) / 2, y + 24, "middle", incoming.filter(Boolean).join(", ")),
    svg("rect", { class: "box", x: WIDTH - PEER - 1, y: y - 34, width: PEER, height: 68, rx: link.kind === "device" ? 2 : 10 }),
    label("name", x, y - 12, "start", link.peer, 18),
    label("toned", x, y + 6, "start", [link.state, link.transport].filter(Boolean).join(" · "), 22),
    label("quiet", x, y + 22, "start", since === null ? "no progress yet" : `progress ${duration(since / 1000)} ago`));
}

function label(style, x, y, anchor, text, length = 50) {
  const shown = clip(text, length);
  return svg("text", { class: style, x, y, "text-anchor": anchor }, shown, shown !== text && svg("title", {}, text));
}

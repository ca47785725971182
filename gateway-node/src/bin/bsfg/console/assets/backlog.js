// The backlog over time, as a line for each of the peers that have had the most waiting.

import { clock, count, html, pill, quiet, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [640, 205, 46, 8, 20];
const SERIES_MAX = 5;
const SPAN_MS_MIN = 30_000;
const compact = new Intl.NumberFormat("en", { notation: "compact" });

export function chart(status, history) {
  if (!status.links.length) return quiet("Nothing can wait, since there are no peers.");
  const now = status.now_unix_ms;
  const past = history.filter((sample) => sample.unix_ms < now);
  const all = status.links.map((link) => {
    const waiting = (sample) => (Object.hasOwn(sample.waiting, link.peer) ? sample.waiting[link.peer] : 0);
    const points = [...past.map((sample) => [sample.unix_ms, waiting(sample)]), [now, link.waiting]];
    return { link, points, peak: Math.max(...points.map(([, facts]) => facts)) };
  });
  const worst = all.toSorted((a, b) => b.peak - a.peak).slice(0, SERIES_MAX);
  // In the order of the links, so that a peer keeps its colour.
  const series = all.filter((one) => worst.includes(one));

  const start = Math.min(now - SPAN_MS_MIN, ...past.map((sample) => sample.unix_ms));
  const top = roundUp(worst[0].peak);
  const x = (time) => (LEFT + ((time - start) / (now - start)) * (WIDTH - LEFT - 2)).toFixed(1);
  const y = (facts) => (TOP + (1 - facts / top) * (HEIGHT - TOP - BOTTOM)).toFixed(1);
  const gridLine = (facts) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(facts)}H${WIDTH}` }),
    svg("text", { class: "quiet", x: LEFT - 8, y: y(facts), dy: 4, "text-anchor": "end" }, compact.format(facts)),
  ];
  const timeLabel = (time, anchor) =>
    svg("text", { class: "quiet", x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, clock(time));
  const curve = ({ points }, index) => {
    const line = `M${points.map(([time, facts]) => `${x(time)} ${y(facts)}`).join("L")}`;
    return svg("g", { class: `series-${index}` },
      svg("path", { class: "area", d: `${line}V${y(0)}H${x(points[0][0])}Z` }),
      svg("path", { class: "wire", d: line }));
  };
  return [
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Facts waiting, over time" },
      [0, top / 2, top].map(gridLine),
      timeLabel(start, "start"), timeLabel((start + now) / 2, "middle"), timeLabel(now, "end"),
      series.map(curve)),
    html("div", { class: "legend" }, series.map(({ link }, index) => pill(`series-${index}`, `${link.peer} ${count(link.waiting)}`))),
  ];
}

/** The top of the axis: a round number whose half is whole. */
function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= peak);
}

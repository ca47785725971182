// The backlog over time. Only the lines are stretched to fit, so the text keeps its size.

import { html, svg } from "../dom.js";
import { count, counted, dateTime } from "../format.js";
import { quiet } from "../parts.js";

const SPAN_MS_MIN = 30_000;
const compact = new Intl.NumberFormat("en", { notation: "compact" });

/** @param {State} state */
export function chart({ status, backlog: { series, others } }) {
  if (!series.length) return quiet("Nothing has waited for a peer since this console started.");
  const points = series.flatMap(({ runs }) => runs.flat());
  const now = status.now_unix_ms;
  const start = Math.min(now - SPAN_MS_MIN, ...points.map(([time]) => time));
  const top = roundUp(Math.max(...points.map(([, facts]) => facts)));
  const x = (/** @type {number} */ time) => ((100 * (time - start)) / (now - start)).toFixed(2);
  const y = (/** @type {number} */ facts) => (100 - (100 * facts) / top).toFixed(2);
  // By name, so that a peer keeps its line as the counts change.
  const named = series.toSorted((a, b) => a.peer.localeCompare(b.peer));

  const runs = series[0]?.runs ?? [];
  const outages = runs.slice(1).map((run, index) => {
    const [from, to] = [runs[index]?.at(-1)?.[0] ?? start, run[0]?.[0] ?? now];
    return svg("path", { class: "outage", d: `M${x(from)} 0H${x(to)}V100H${x(from)}Z` });
  });
  const lines = named.map((one, index) =>
    one.runs.map((run) =>
      svg("path", {
        class: `line series-${index}`,
        d: `M${run.map(([time, facts]) => `${x(time)} ${y(facts)}`).join("L")}h0`,
      }),
    ),
  );
  const key = (/** @type {Series} */ { peer, waiting }, /** @type {number} */ index) =>
    html(
      "li",
      {},
      svg("svg", { "aria-hidden": "true" }, svg("path", { class: `line series-${index}`, d: "M1 5H27" })),
      `${peer} `,
      html("b", {}, count(waiting)),
    );
  return [
    html(
      "div",
      { class: "chart" },
      html(
        "div",
        { class: "scale" },
        [top, top / 2, 0].map((facts) => html("small", {}, compact.format(facts))),
      ),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Facts waiting, over time" },
        outages,
        svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
        lines,
      ),
      html("div", { class: "times" }, html("small", {}, dateTime(start)), html("small", {}, "now")),
    ),
    html(
      "ul",
      { class: "legend" },
      named.map(key),
      others > 0 && html("li", { class: "quiet" }, `and ${counted(others, "peer")} with less`),
      outages.length > 0 && html("li", { class: "quiet" }, "Shaded: the gateway was not heard"),
    ),
  ];
}

/**
 * The top of the axis: a round number whose half is whole.
 * @param {number} peak
 */
function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return 2 * unit * Math.max(1, Math.ceil(peak / unit / 2));
}

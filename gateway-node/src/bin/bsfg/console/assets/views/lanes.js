// The lines beside a trace, from each cause to its effects. Each row draws its own piece, at any height.

import { svg } from "../dom.js";
import { OUTCOME_TONES } from "./fact.js";

const [LANE_PX, DOT_Y_PX] = [14, 17];
/** Deeper branches share the last lane, so that the text keeps its room. */
const LANES_MAX = 6;

/**
 * A fact keeps its lane until its last effect, which takes the lane over.
 * @param {Step[]} steps
 */
export function lanes(steps) {
  const lastEffect = new Map(steps.map(({ parent, index }) => [parent, index]));
  /** @type {Map<number | undefined, number>} The lanes of the facts whose effects are still to come. */
  const open = new Map();
  const rows = steps.map((step) => {
    const above = [...open.values()];
    const from = open.get(step.parent);
    const isLast = lastEffect.get(step.parent) === step.index;
    if (isLast) open.delete(step.parent);
    const through = [...open.values()];
    let free = 0;
    while (above.includes(free) && free < LANES_MAX - 1) free += 1;
    const lane = isLast && from !== undefined ? from : free;
    const hasEffects = lastEffect.has(step.index);
    if (hasEffects) open.set(step.index, lane);
    return { step, lane, from, through, hasEffects };
  });
  const width = (Math.max(...rows.map(({ lane }) => lane)) + 1) * LANE_PX;
  const x = (/** @type {number} */ lane) => (lane + 0.5) * LANE_PX;
  const rail = (/** @type {number} */ lane, /** @type {number} */ top) =>
    svg("line", { x1: x(lane), x2: x(lane), y1: top, y2: "100%" });
  return rows.map(({ step, lane, from, through, hasEffects }) =>
    svg(
      "svg",
      { class: "lanes", width, "aria-hidden": "true" },
      [...new Set(through)].map((each) => rail(each, 0)),
      hasEffects && rail(lane, DOT_Y_PX),
      from !== undefined && svg("path", { d: `M${x(from)} 0Q${x(from)} ${DOT_Y_PX} ${x(lane)} ${DOT_Y_PX}` }),
      svg("circle", {
        class: step.cause ? "loose warn" : (OUTCOME_TONES.get(step.predicate) ?? "plain"),
        cx: x(lane),
        cy: DOT_Y_PX,
        r: 5,
      }),
    ),
  );
}

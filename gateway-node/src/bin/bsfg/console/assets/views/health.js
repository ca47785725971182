// How each zone stands, in a tone and a word, and the sentence that sums the site up.

import { zoneLink } from "../address.js";
import { html } from "../dom.js";
import { count, counted } from "../format.js";

const NAMES_MAX = 4;
/** @type {Tone[]} */
const TONES_WORST_FIRST = ["bad", "warn", "plain", "good"];
const CUT_OFF = "cut off";
export const FIRST_RELEASE = "Release 0.1.0 tells nothing of zones beyond its neighbours, or of acknowledged trouble.";
const WORDS = new Map([
  ["flow_held", "held"],
  ["unreachable", "silent"],
  ["no_progress", "behind"],
]);
const collator = new Intl.Collator("en", { numeric: true });

/** @typedef {Standing & {name: string, zone?: Zone, link?: Link}} Member Another zone of the site. */

/** @param {Concern} concern @returns {Tone} */
export const toneOf = (concern) => (concern.is_grave ? "bad" : "warn");

/** @param {string} code */
const spelt = (code) => code.replaceAll("_", " ");

/** Facts that have reached their destination can have stopped nowhere else. @param {Stop} stop */
export const isQuarantine = ({ at, to, next }) => at === to && next === null;

/**
 * @param {Zone | undefined} zone @param {Link | undefined} link
 * @param {Concern | undefined} concern The gravest that names it.
 * @param {Status} status
 * @returns {Standing}
 */
function standing(zone, link, concern, status) {
  if (link && link.state !== "up") return { tone: "bad", word: link.state };
  const stop = zone?.stops.find((each) => !isQuarantine(each));
  if (stop) return { tone: "bad", word: !stop.link_down ? "held" : stop.at === status.zone ? CUT_OFF : "silent" };
  // A quarantine holds back no later facts, so whatever is graver is said first.
  if (zone?.stops.length && !concern?.is_grave) return { tone: "bad", word: "quarantined" };
  if (concern?.code === "flow_held" && status.zones.some(({ stops }) => stops.some(({ at }) => at === concern.peer))) {
    return { tone: "warn", word: "holding" };
  }
  if (concern) {
    const word = concern.standing === "reported" ? `reports ${spelt(concern.code)}` : WORDS.get(concern.code);
    return { tone: toneOf(concern), word: word ?? spelt(concern.code) };
  }
  if (link) return { tone: "good", word: "up" };
  if (zone?.reachable) return { tone: "good", word: "reachable" };
  return zone?.reachable === false ? { tone: "bad", word: CUT_OFF } : { tone: "plain", word: "not heard from" };
}

/** What is only cut off comes after any zone with trouble of its own. @param {Member} member */
export const rank = ({ tone, word }) => TONES_WORST_FIRST.indexOf(word === CUT_OFF ? "plain" : tone);

/** @param {Member} member */
export const hasOwnTrouble = ({ tone, word }) => (tone === "bad" || tone === "warn") && word !== CUT_OFF;

/**
 * Every other zone, the worst first. Among those in trouble, the more that waits, the earlier.
 * @param {State} state
 * @returns {Member[]}
 */
export function members({ status, concerns }) {
  const zones = new Map(status.zones.map((zone) => [zone.zone, zone]));
  const links = new Map(status.links.map((link) => [link.peer, link]));
  const gravest = new Map(concerns.toReversed().map((concern) => [concern.peer, concern]));
  const all = [...new Set([...links.keys(), ...zones.keys()])].map((name) => {
    const [zone, link] = [zones.get(name), links.get(name)];
    return { name, zone, link, ...standing(zone, link, gravest.get(name), status) };
  });
  const stuck = (/** @type {Member} */ { tone, zone, link }) =>
    tone === "good" ? 0 : Math.max(zone?.waiting ?? 0, link?.waiting ?? 0);
  return all.sort((a, b) => rank(a) - rank(b) || stuck(b) - stuck(a) || collator.compare(a.name, b.name));
}

/** @param {State} state */
function judge(state) {
  const all = members(state);
  const troubled = all.filter(({ tone }) => tone === "bad" || tone === "warn");
  const unknown = all.filter(({ tone }) => tone === "plain");
  const own = state.concerns.filter(({ peer }) => !all.some(({ name }) => name === peer));
  const tones = [...all.map(({ tone }) => tone), ...state.concerns.map(toneOf)];
  const isBlind = state.release === "first";
  if (isBlind) tones.push("plain");
  const tone = TONES_WORST_FIRST.find((each) => tones.includes(each)) ?? "good";
  const parts = [
    own.length > 0 && "Trouble in this zone",
    troubled.length > 0 && `${counted(troubled.length, own.length ? "other zone" : "zone")} in trouble`,
  ];
  const calm = unknown.length
    ? `No alerts, but ${counted(unknown.length, "zone")} not heard from`
    : isBlind
      ? "No alerts, but the gateway is too old to tell more"
      : "No trouble in sight";
  const named = troubled.length ? troubled.filter(hasOwnTrouble) : unknown;
  return { tone, title: parts.filter(Boolean).join(", and ") || calm, all, named, own };
}

/** @param {State} state */
export const headline = (state) => judge(state).title;

/** @param {State} state */
export function verdict(state) {
  const { tone, title, all, named, own } = judge(state);
  const cutOff = all.filter(({ word }) => word === CUT_OFF).length;
  const items = [
    [...new Set(own.map(({ code }) => code))].map((code) => html("span", {}, spelt(code))),
    named.slice(0, NAMES_MAX).map(({ name, word }) => html("span", { "data-key": name }, zoneLink(name), ` ${word}`)),
    named.length > NAMES_MAX && html("span", {}, `and ${count(named.length - NAMES_MAX)} more`),
    cutOff > 0 && html("span", {}, `${count(cutOff)} ${CUT_OFF}`),
    state.release === "first" && html("span", {}, FIRST_RELEASE),
    tone === "good" &&
      html("span", {}, all.length ? `no alerts, and ${counted(all.length, "other zone")} in reach` : "no alerts"),
  ];
  return html("p", { class: `verdict ${tone}` }, html("b", {}, title), items);
}

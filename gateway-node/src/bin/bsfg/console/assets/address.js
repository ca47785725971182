// What is shown is all in the address, after its `#`, so that Back, a reload and a bookmark work.

import { html } from "./dom.js";

export const current = () => new URLSearchParams(location.hash.slice(1));

/** @param {Record<string, string> | URLSearchParams} place */
export const href = (place) => `#${new URLSearchParams(place)}`;

/**
 * Going to where the page is already asks again.
 * @param {Record<string, string> | URLSearchParams} place
 */
export function go(place) {
  if (href(place) === location.hash) dispatchEvent(new HashChangeEvent("hashchange", { oldURL: location.href }));
  else location.hash = href(place);
}

/** @param {By} by @param {string} value @param {string} [text] */
export const traceLink = (by, value, text = value) => html("a", { href: href({ by, value }) }, text);

/** @param {string} zone */
export const zoneLink = (zone) => html("a", { class: "name", href: href({ view: "zones", zone }) }, zone);

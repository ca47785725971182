// Numbers, sizes and times, as the page writes them.

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return power ? `${(size / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB` : `${size} B`;
}

/**
 * In its two largest units.
 * @param {number | null} seconds
 */
export function duration(seconds) {
  if (seconds === null) return "–";
  const s = Math.max(0, Math.floor(seconds));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  const days = Math.floor(s / 86400);
  return days < 365 ? `${days}d ${Math.floor(s / 3600) % 24}h` : `${Math.floor(days / 365)}y ${days % 365}d`;
}

/** @param {number | null} unixMs @param {Status} status */
export const ago = (unixMs, status) =>
  unixMs === null ? "–" : `${duration((status.now_unix_ms - unixMs) / 1000)} ago`;

/**
 * In the browser's time zone. Swedish is the locale that writes 2026-03-01 06:00:00.
 * @param {number} unixMs
 */
export const dateTime = (unixMs) => new Date(unixMs).toLocaleString("sv");

/** @param {{stream: string, outbox?: string | null}} log */
export const logName = ({ stream, outbox }) => (outbox ? `${stream} to ${outbox}` : `${stream} inbox`);

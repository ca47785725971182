// Asks `bsfg console` one question again and again, and knows when the last answer is too old to trust.

import { dateTime } from "./format.js";

const PAUSE_MS = 1000;
const PAUSE_MS_MAX = 30_000;
/** An answer that is this much overdue is not waited for in silence. */
const PATIENCE_MS = 3000;
const REQUEST_MS_MAX = 60_000;
const REVIEW_MS = 250;

/**
 * @typedef {object} Question
 * @property {string} path
 * @property {object} [body]
 * @property {AbortSignal} [signal] Ends the asking.
 * @property {boolean} [isCostly] It is asked so seldom that it takes a fifth of the gateway's time at most.
 *
 * @typedef {object} Freshness
 * @property {string | null} doubt Why the last answer may no longer be true.
 * @property {string | null} asOf When that came, unless it was just now or there has been none.
 */

/**
 * @template T
 * @param {Question} question
 * @param {(answer: T) => void} onAnswer Called for each answer that differs from the last.
 * @param {(freshness: Freshness) => void} onReview
 */
export async function follow({ path, body, signal, isCostly }, onAnswer, onReview) {
  let [last, failure, heardAt, dueAt] = ["", "", 0, Date.now()];
  const review = () => {
    if (signal?.aborted) return;
    const doubt = failure || (Date.now() > dueAt + PATIENCE_MS ? "no answer has come" : null);
    const isOld = heardAt > 0 && (doubt !== null || Date.now() > heardAt + PATIENCE_MS);
    onReview({ doubt, asOf: isOld ? dateTime(heardAt) : null });
  };
  const timer = setInterval(review, REVIEW_MS);
  document.addEventListener("visibilitychange", review, { signal });

  while (!signal?.aborted) {
    const began = Date.now();
    let pause = PAUSE_MS;
    try {
      const text = await ask(path, body, signal);
      if (signal?.aborted) break;
      if (text !== last) onAnswer(JSON.parse(text));
      const cost = isCostly ? Date.now() - began : 0;
      pause = Math.min(PAUSE_MS_MAX, Math.max(pause, 4 * cost));
      [last, failure, heardAt, dueAt] = [text, "", Date.now(), Date.now() + pause + cost];
    } catch (error) {
      failure = error instanceof Error ? error.message : String(error);
      if (isCostly) pause = Math.min(PAUSE_MS_MAX, Math.max(pause, 4 * (Date.now() - began)));
    }
    review();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  clearInterval(timer);
}

/**
 * A browser has only a few connections, so a question that is no longer wanted must not keep one.
 * @param {string} path @param {object} [body] @param {AbortSignal} [signal]
 */
async function ask(path, body, signal) {
  const limit = AbortSignal.timeout(REQUEST_MS_MAX);
  const request = {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    signal: signal ? AbortSignal.any([limit, signal]) : limit,
  };
  const response = await fetch(path, request).catch(() => {
    throw new Error("bsfg console has stopped, or cannot be reached");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text.trim());
  return text;
}

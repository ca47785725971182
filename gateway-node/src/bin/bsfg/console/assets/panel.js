// A card whose content follows the zone. While a redraw would get in the user's way, it waits, and says so.

import { find, html, redraw } from "./dom.js";

/** @import { Freshness } from "./feed.js" */

/** @type {Panel[]} */
const panels = [];
/** @type {{over: EventTarget | null, down: EventTarget | null}} */
const pointer = { over: null, down: null };

export class Panel {
  #card;
  #note = html("p", { class: "note" });
  #body = html("div", { class: "body" });
  /** @type {Element | null} */
  #pending = null;
  /** The markup that was last drawn, or nothing while the card has no answer to keep. */
  #drawn = "";
  /** @type {Freshness} */
  #freshness = { doubt: null, asOf: null };

  /** @param {string} id */
  constructor(id) {
    this.#card = find(`#${id}`, HTMLElement);
    this.#card.append(this.#note, this.#body);
    panels.push(this);
  }

  /**
   * A card with no content is hidden.
   * @param {Child} content
   */
  show(content) {
    const next = html("div", {}, content);
    this.#pending = next.innerHTML === this.#drawn ? null : next;
    this.refresh();
  }

  /**
   * Forgets the last answer, since the user has asked another question.
   * @param {Child} placeholder
   */
  reset(placeholder) {
    this.#body.replaceChildren(...html("div", {}, placeholder).childNodes);
    this.#card.hidden = !placeholder;
    [this.#pending, this.#drawn] = [null, ""];
    this.review({ doubt: null, asOf: null });
  }

  /** @param {Freshness} freshness */
  review(freshness) {
    this.#freshness = freshness;
    this.refresh();
  }

  refresh() {
    const obstacle = this.#pending && this.#drawn ? this.#obstacle() : null;
    if (this.#pending && !obstacle) {
      this.#drawn = this.#pending.innerHTML;
      this.#card.hidden = !this.#drawn;
      redraw(this.#body, [...this.#pending.childNodes]);
      this.#pending = null;
    }
    const { doubt, asOf } = this.#freshness;
    if (doubt && !this.#drawn) redraw(this.#body, html("p", { class: "failure" }, doubt));
    const notes = [obstacle && `Paused while ${obstacle}`, asOf && `As of ${asOf}${doubt ? `: ${doubt}` : ""}`];
    redraw(this.#note, notes.find(Boolean));
    this.#card.classList.toggle("old", Boolean(obstacle || doubt));
  }

  #obstacle() {
    const holds = (/** @type {EventTarget | null} */ target) => target instanceof Node && this.#body.contains(target);
    const selection = getSelection();
    if (selection?.type === "Range" && selection.getRangeAt(0).intersectsNode(this.#body)) return "text is selected";
    if (holds(pointer.down)) return "you click";
    // In a list of facts, every row moves when one is added.
    if (!this.#card.classList.contains("list")) return null;
    if (this.#body.querySelector(".fact[open]")) return "a fact is open";
    if (this.#body.querySelector(":focus-visible")) return "the focus is here";
    return holds(pointer.over) ? "you point at it" : null;
  }
}

/** Later, so that the click which follows a release finds its target where it was. */
const refreshAll = () => setTimeout(() => panels.forEach((panel) => panel.refresh()));

document.addEventListener("pointerover", (event) => (pointer.over = event.target));
document.addEventListener("pointerout", () => (pointer.over = null));
document.addEventListener("pointerdown", (event) => (pointer.down = event.button ? null : event.target));
for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, () => (pointer.down = null));
for (const type of ["pointerup", "pointerout", "focusout", "selectionchange", "toggle"]) {
  document.addEventListener(type, refreshAll, { capture: true });
}

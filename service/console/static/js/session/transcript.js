// A window on the log that moves as it is scrolled, so that a long session costs no more than a short one.

import { sessionApi } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { toastError } from "../parts/actions.js";
import { empty, errorNotice } from "../parts/states.js";
import { Entry } from "./entry.js";

const PAGE = 40;
const MAX_ENTRIES = 200;
const NEAR_EDGE_PIXELS = 600;

export class Transcript {
  #session;
  #chosen;
  #list = h("ol.entries");
  #entries = [];
  #more = { asc: false, desc: false };
  #loading = null;

  constructor(session, chosen, seq) {
    this.#session = session;
    this.#chosen = chosen;
    const attributes = {
      "tabindex": 0,
      "role": "group",
      "aria-label": t("Messages"),
      "onscroll": () => this.#extend(),
    };
    this.element = h(".transcript", attributes, this.#list);
    let followed = chosen.turn.seq;
    chosen.watch(() => {
      for (const entry of this.#entries) entry.draw();
      // A reader who has opened a message is asking about that one, so it stays in view.
      if (followed !== chosen.turn.seq && !this.#list.querySelector(".open"))
        this.show(chosen.turn.seq ?? session.last_seq);
      followed = chosen.turn.seq;
    });
    this.show(Math.min(seq ?? chosen.turn.seq ?? Infinity, session.last_seq), { single: seq > 0 });
  }

  /** Scrolls to a message, or to its neighbour if it was erased. With `single`, opens it and gives it the focus. */
  async show(seq, { single = false } = {}) {
    const find = () => this.#entries.find((entry) => entry.seq === seq);
    if (!find() && !(await this.#loadAround(seq))) return;
    const target = find() ?? this.#entries.findLast((entry) => entry.seq < seq) ?? this.#entries[0];
    if (!target) return void fill(this.#list, h("li", empty(t("No messages yet"))));
    if (single && find()) {
      for (const entry of this.#entries) if (entry.element.matches(".open")) entry.setOpen(false);
      target.setOpen(true);
      target.focus();
    }
    const spare = Math.max(0, this.element.clientHeight - target.element.offsetHeight);
    this.element.scrollTop = target.element.offsetTop - spare * (single ? 0.35 : 0.85);
  }

  async #loadAround(seq) {
    const pivot = Math.max(0, Math.min(Math.trunc(seq), this.#session.last_seq));
    try {
      const pages = await this.#latestOnly(Promise.all([this.#page("desc", pivot + 1), this.#page("asc", pivot)]));
      if (!pages) return false;
      const [before, after] = pages;
      this.#entries = [...before.entries.reverse(), ...after.entries];
      this.#more = { desc: before.more, asc: after.more };
      fill(
        this.#list,
        this.#entries.map((entry) => entry.element),
      );
      return true;
    } catch (error) {
      this.#entries = [];
      this.#more = {};
      fill(
        this.#list,
        h("li.state", errorNotice(error), h("button", { onclick: () => this.show(seq) }, t("Try again"))),
      );
      return false;
    }
  }

  async #extend() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    const near = {
      desc: scrollTop < NEAR_EDGE_PIXELS,
      asc: scrollHeight - scrollTop - clientHeight < NEAR_EDGE_PIXELS,
    };
    const order = ["desc", "asc"].find((side) => near[side] && this.#more[side]);
    if (!order || this.#loading) return;
    const edge = this.#entries.at(order === "desc" ? 0 : -1);
    const page = await this.#latestOnly(this.#page(order, edge.seq)).catch(toastError);
    if (!page) return;
    const before = edge.element.offsetTop - this.element.scrollTop;
    this.#more[order] = page.more;
    this.#add(order, page.entries);
    this.element.scrollTop = edge.element.offsetTop - before;
  }

  /** Adds entries at one end, and drops any surplus from the other. */
  #add(order, added) {
    const surplus = Math.max(0, this.#entries.length + added.length - MAX_ENTRIES);
    const dropped = this.#entries.splice(order === "desc" ? this.#entries.length - surplus : 0, surplus);
    for (const entry of dropped) entry.element.remove();
    if (surplus) this.#more[order === "desc" ? "asc" : "desc"] = true;
    if (order === "desc") {
      this.#entries.unshift(...added.reverse());
      this.#list.prepend(...added.map((entry) => entry.element));
    } else {
      this.#entries.push(...added);
      this.#list.append(...added.map((entry) => entry.element));
    }
  }

  /** The result, or null if a later load has overtaken this one. */
  async #latestOnly(loading) {
    this.#loading = loading;
    this.element.setAttribute("aria-busy", "true");
    try {
      const result = await loading;
      return this.#loading === loading ? result : null;
    } finally {
      if (this.#loading === loading) {
        this.#loading = null;
        this.element.removeAttribute("aria-busy");
      }
    }
  }

  async #page(order, after) {
    const page = await sessionApi(this.#session).own("GET", "/messages", { query: { order, after, limit: PAGE } });
    return {
      more: page.has_more,
      entries: page.data.map((message) => new Entry(this.#session, this.#chosen, message)),
    };
  }
}

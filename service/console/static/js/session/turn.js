// The turn that the page is about: a past one, or a preview of the next.

import { sessionApi } from "../core/api.js";
import { updateQuery } from "../core/router.js";

export class ChosenTurn {
  /** Has `seq` if it is a past turn, `messages` if it is a preview, and only `error` if no preview can be built. */
  turn;
  /** The new message that a preview assumes. */
  question = "";
  #api;
  #watchers = [];
  #latest = 0;

  constructor(session) {
    this.sessionId = session.id;
    this.#api = sessionApi(session);
  }

  get isPreview() {
    return !this.turn.seq;
  }

  watch(watcher) {
    this.#watchers.push(watcher);
  }

  /** As the address says. By default the last turn, or a preview where messages were only imported. */
  async open({ turn, ask = "" }) {
    this.question = ask;
    const named = /^[1-9]\d{0,8}$/.test(turn) && (await this.#after(turn - 1));
    this.turn = (turn !== "next" && (named || (await this.#before()))) || (await this.#preview());
  }

  /** The first turn that ended at or after this message. */
  at(seq) {
    return this.#choose(async () => (await this.#after(seq - 1)) ?? this.#preview());
  }

  /** Resolves to false if there is no earlier turn. */
  earlier() {
    return this.#choose(() => this.#before(this.turn.seq));
  }

  later() {
    return this.at(this.turn.seq + 1);
  }

  next(question = this.question) {
    this.question = question;
    return this.#choose(() => this.#preview());
  }

  /** A pin or a new summary changes the next prompt, and no past one. */
  async sessionChanged() {
    if (this.isPreview) await this.next();
  }

  async #choose(find) {
    const mine = ++this.#latest;
    const turn = await find();
    if (turn && mine === this.#latest) {
      this.turn = turn;
      updateQuery({ turn: turn.seq ?? "next", ask: turn.seq ? null : this.question });
      for (const watcher of this.#watchers) watcher();
    }
    return Boolean(turn);
  }

  #after(seq) {
    return this.#first({ after: seq, order: "asc" });
  }

  #before(seq) {
    return this.#first({ after: seq, order: "desc" });
  }

  async #first(query) {
    return (await this.#api.admin("GET", "/turns", { query: { ...query, limit: 1 } })).data[0];
  }

  /** The transcript is still worth reading when the model is unreachable or the pins outgrow the budget. */
  #preview() {
    const body = this.question ? { content: this.question } : {};
    return this.#api.own("POST", "/context", { body }).catch((error) => ({ error }));
  }
}

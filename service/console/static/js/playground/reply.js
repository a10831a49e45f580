// One turn on its way. It runs detached under an idempotency key, so sending it again resumes it and never doubles it.

import { events, sessionApi } from "../core/api.js";

const RECONNECT_MS = 1500;

const storageKey = (session) => `longtalk.reply.${session.id}`;

export class Reply {
  text = "";
  /** Whether the connection is lost. The turn may well be stored, so it is neither shown as sent nor given back. */
  isReconnecting = false;
  #key;
  #onchange;
  #session = null;

  constructor(body, onchange, key = crypto.getRandomValues(new Uint32Array(4)).join("-")) {
    this.body = body;
    this.#onchange = onchange;
    this.#key = key;
  }

  /** The reply that was under way when the page was last loaded, if any. */
  static restore(session, onchange) {
    const saved = JSON.parse(sessionStorage.getItem(storageKey(session)));
    return saved && new Reply(saved.body, onchange, saved.key);
  }

  /** Resolves to the stored turn, or rejects once the service has said that nothing was stored. */
  async receive(session) {
    this.#session = session;
    sessionStorage.setItem(storageKey(session), JSON.stringify({ body: this.body, key: this.#key }));
    try {
      for (;;) {
        const turn = await this.#read().catch((error) => (isFinal(error) ? Promise.reject(error) : null));
        if (turn) return turn;
        this.isReconnecting = true;
        this.#onchange();
        await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
      }
    } finally {
      sessionStorage.removeItem(storageKey(session));
    }
  }

  stop() {
    return this.#session && sessionApi(this.#session).own("POST", "/cancel");
  }

  async #read() {
    const { id, tenant } = this.#session;
    const request = { body: { ...this.body, stream: true, detach: true }, tenant, idempotencyKey: this.#key };
    let text = "";
    for await (const [name, data] of events(`v1/sessions/${id}/turns`, request)) {
      if (name === "error") throw Object.assign(new Error(), data.error);
      if (name === "done") return data;
      text += data.content ?? "";
      Object.assign(this, { text, isReconnecting: false });
      this.#onchange();
    }
    return null;
  }
}

/** The service's own errors have a code. A broken connection, or a proxy's 502, does not say what became of the turn. */
const isFinal = ({ code }) => typeof code === "string" && code !== "outcome_unknown";

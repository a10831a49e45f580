// The playground's session and settings. It writes only to sessions that it made, and forks any other first.

import { sessionApi, call, events } from "../core/api.js";
import { updateQuery } from "../core/router.js";

export const STRATEGIES = ["tail", "system_first", "window", "summary", "memory"];
const BUDGETS = [100, 150, 200, 250, 300, 400, 500, 600, 800, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 16000, 32000];

const DEFAULT_BUDGET = 600;
const MARK = { source: "playground" };
const SHOWN_MESSAGES = 60;

export class PlaygroundState {
  /** Null until there is something to store. */
  session;
  /** The message being typed, which the previews take as the new turn. */
  draft = "";

  constructor(session, { strategy, budget, ask = "" }) {
    const own = session?.context;
    const wanted =
      Number(budget) || (own ? Math.min(own.max_prompt_tokens ?? Infinity, own.max_history_tokens) : DEFAULT_BUDGET);
    this.session = session;
    this.draft = ask;
    this.strategy = STRATEGIES.includes(strategy) ? strategy : (own?.strategy ?? "memory");
    this.budget = Math.max(1, Math.trunc(wanted));
    this.budgets = [...new Set([...BUDGETS, this.budget])].sort((a, b) => a - b);
    this.system = session?.system ?? "";
    this.model = session?.model ?? "";
  }

  get isForeign() {
    return Boolean(this.session) && this.session.metadata.source !== MARK.source;
  }

  async latestMessages() {
    if (!this.session) return [];
    const page = await sessionApi(this.session).own("GET", "/messages", {
      query: { order: "desc", limit: SHOWN_MESSAGES },
    });
    return page.data.reverse();
  }

  async startWith({ system, messages, question, budget }) {
    this.budget = budget;
    this.system ||= system;
    await this.#own();
    await sessionApi(this.session).own("POST", "/messages", { body: { messages } });
    updateQuery({ ask: question, budget });
  }

  /** What each strategy would send now, and whether a summary is still being written. */
  async previews(signal) {
    if (!this.session) return null;
    const api = sessionApi(this.session);
    if (!this.isForeign) await this.#save();
    const { pending } = await api.admin("GET", "/summary", { signal });
    const preview = async (strategy) => {
      const body = this.#turn(strategy, this.draft.trim() || undefined);
      return [strategy, await api.own("POST", "/context", { body, signal }).catch((error) => ({ error }))];
    };
    return { pending, previews: Object.fromEntries(await Promise.all(STRATEGIES.map(preview))) };
  }

  async *send(content, signal) {
    await this.#own();
    const { id, tenant } = this.session;
    yield* events(`v1/sessions/${id}/turns`, {
      body: { ...this.#turn(this.strategy, content), stream: true },
      tenant,
      signal,
    });
  }

  #turn(strategy, content) {
    return { content, system: this.system, model: this.model || undefined, context: this.#context(strategy) };
  }

  #context(strategy) {
    return { strategy, max_prompt_tokens: this.budget, max_history_tokens: this.budget };
  }

  /** Stored as `memory` whatever the chat uses, so that there is a summary and an index to compare. */
  #settings() {
    return { metadata: MARK, system: this.system || null, context: this.#context("memory") };
  }

  async #own() {
    if (this.isForeign) this.session = await sessionApi(this.session).own("POST", "/fork");
    this.session ??= await call("POST", "v1/sessions", { body: { model: this.model || null } });
    await this.#save();
    updateQuery({ session: this.session.id });
  }

  async #save() {
    const body = this.#settings();
    const { metadata, system, context } = this.session;
    const same = metadata.source === MARK.source && system === body.system;
    if (same && Object.entries(body.context).every(([key, value]) => context[key] === value)) return;
    this.session = await sessionApi(this.session).own("PATCH", "", { body });
  }
}

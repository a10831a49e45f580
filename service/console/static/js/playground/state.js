// The playground's session, settings and chat. It writes only to sessions that it made, and forks any other first.

import { call, readSession, sessionApi } from "../core/api.js";
import { updateQuery } from "../core/router.js";
import { Reply } from "./reply.js";

export const STRATEGIES = ["tail", "system_first", "window", "summary", "memory"];
const BUDGETS = [100, 150, 200, 250, 300, 400, 500, 600, 800, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 16000, 32000];

const DEFAULT_BUDGET = 600;
const SOURCE = "playground";
const SHOWN_MESSAGES = 60;

let current = null;

/** The state for this address. A redraw gets the same one, with its draft and any reply under way. */
export async function openPlayground(query) {
  if (!current || current.session?.id !== query.session) current = new PlaygroundState(query);
  const state = current;
  if (!state.reply) await state.load(query.session);
  return state;
}

export function closePlayground() {
  current = null;
}

class PlaygroundState {
  /** Null until there is something to store. */
  session = null;
  /** The latest messages. A reply also has its `turn`. */
  messages = [];
  /** The reply under way. */
  reply = null;
  /** Why the last message was not sent. */
  error = null;
  /** The page's own; called when anything above changes. */
  onchange = () => {};
  #query;

  constructor(query) {
    this.#query = query;
    /** The message being typed, which the previews take as the new turn. */
    this.draft = query.ask ?? "";
  }

  get isForeign() {
    return Boolean(this.session) && this.session.metadata.source !== SOURCE;
  }

  async load(id) {
    if (id) {
      this.session = await readSession(id);
      await this.#loadMessages();
    }
    if (this.strategy) return;
    const { strategy, budget, cap, model } = this.#query;
    const own = this.session?.context;
    const tokens = (text) => (Number(text) >= 1 ? Math.trunc(text) : null);
    this.strategy = STRATEGIES.includes(strategy) ? strategy : (own?.strategy ?? "memory");
    this.budget = tokens(budget) ?? own?.max_history_tokens ?? DEFAULT_BUDGET;
    this.cap = tokens(cap) ?? own?.max_prompt_tokens ?? null;
    this.budgets = [...new Set([...BUDGETS, this.budget])].sort((a, b) => a - b);
    this.system = this.session?.system ?? "";
    this.model = model ?? "";
    const unfinished = this.session && Reply.restore(this.session, () => this.onchange());
    if (unfinished) this.#await(unfinished);
  }

  async startWith({ system, messages, question, budget }) {
    Object.assign(this, { budget, draft: question, system: this.system || system });
    await this.#ownSession();
    await sessionApi(this.session).own("POST", "/messages", { body: { messages } });
    updateQuery({ ask: question, budget });
  }

  /** What each strategy would send now. */
  async previews(signal) {
    if (!this.session) return null;
    const api = sessionApi(this.session);
    if (!this.isForeign) await this.#saveSettings();
    const preview = async (strategy) => {
      const body = this.#turn(strategy, this.draft.trim() || undefined);
      return [strategy, await api.own("POST", "/context", { body, signal }).catch((error) => ({ error }))];
    };
    return Object.fromEntries(await Promise.all(STRATEGIES.map(preview)));
  }

  send() {
    const content = this.draft.trim();
    if (!content || this.reply) return;
    [this.draft, this.error] = ["", null];
    updateQuery({ ask: null });
    const reply = new Reply(this.#turn(this.strategy, content), () => this.onchange());
    this.#await(reply, () => this.#ownSession());
  }

  /** A turn that fails stores nothing, so its words go back into the box. */
  async #await(reply, prepare = () => {}) {
    const { content, model } = reply.body;
    this.reply = reply;
    this.onchange();
    try {
      await prepare();
      const turn = await reply.receive(this.session);
      // After a reload, the turn may be among the stored messages already.
      if (!this.messages.some((message) => message.id === turn.message.id))
        this.messages = [...this.messages, { role: "user", content }, { ...turn.message, turn }];
      // Only a model that has answered is saved, so that a mistyped one cannot stick. The next turn saves it otherwise.
      if (model && model !== this.session.model && !turn.cache.hit) await this.#change({ model }).catch(() => {});
    } catch (error) {
      this.draft = [content, this.draft].filter(Boolean).join("\n");
      this.error = error.code === "turn_cancelled" ? null : error;
    }
    this.reply = null;
    this.onchange();
  }

  async #loadMessages() {
    const [api, query] = [sessionApi(this.session), { order: "desc", limit: SHOWN_MESSAGES }];
    const [messages, turns] = await Promise.all([
      api.own("GET", "/messages", { query }),
      api.admin("GET", "/turns", { query: { ...query, limit: SHOWN_MESSAGES / 2 } }),
    ]);
    this.messages = messages.data
      .reverse()
      .map((each) => ({ ...each, turn: turns.data.find(({ seq }) => seq === each.seq) }));
  }

  #turn(strategy, content) {
    const system = this.system === (this.session?.system ?? "") ? undefined : this.system;
    return { content, system, model: this.model || undefined, context: this.#context(strategy) };
  }

  #context(strategy) {
    return { strategy, max_history_tokens: this.budget, max_prompt_tokens: this.cap };
  }

  async #ownSession() {
    const create = (model) => call("POST", "v1/sessions", { body: { model } });
    if (this.isForeign) this.session = await sessionApi(this.session).own("POST", "/fork");
    // The typed model is used only where the service has no default.
    this.session ??= await create(null).catch((error) => (this.model ? create(this.model) : Promise.reject(error)));
    if (current === this && location.hash.startsWith("#/playground")) updateQuery({ session: this.session.id });
    await this.#saveSettings();
  }

  /** Stored as `memory` whatever the chat uses, so that there is a summary and an index to compare. */
  async #saveSettings() {
    const [context, system] = [this.#context("memory"), this.system || null];
    const isSaved = Object.entries(context).every(([key, value]) => this.session.context[key] === value);
    if (this.isForeign || !isSaved || this.session.system !== system)
      await this.#change({ metadata: { source: SOURCE }, system, context });
  }

  async #change(body) {
    this.session = await sessionApi(this.session).own("PATCH", "", { body });
  }
}

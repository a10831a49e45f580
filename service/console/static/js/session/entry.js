// One message of the transcript, marked with its mark in the chosen turn.

import { sessionApi } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { dateTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { updateQuery, redraw } from "../core/router.js";
import { action, dialog, toast } from "../parts/actions.js";
import { badge, explain, markNames, markOf, spansSent } from "../parts/marks.js";
import { coversAll, messageBody, speaker, textOf } from "../parts/message.js";
import { fork } from "./header.js";

export class Entry {
  #session;
  #chosen;
  #message;
  #open = false;

  constructor(session, chosen, message) {
    this.#session = session;
    this.#chosen = chosen;
    this.#message = message;
    this.seq = message.seq;
    this.element = h("li.entry", { "data-seq": message.seq, "onclick": (event) => this.#clicked(event) });
    this.draw();
  }

  /** An open entry gives the reason for its mark, and what can be done to it. */
  setOpen(open) {
    this.#open = open;
    this.draw();
  }

  focus() {
    this.element.querySelector("[aria-expanded]").focus({ preventScroll: true });
  }

  draw() {
    const [message, { turn }] = [this.#message, this.#chosen];
    const mark = turn.context && markOf(turn, this.seq);
    const spans = mark && spansSent(turn, this.seq);
    const partly = Boolean(spans) && !coversAll(message, spans);
    const label = partly && mark !== "clipped" ? t("{mark}, in part", { mark: markNames()[mark] }) : undefined;
    this.element.dataset.tone = mark ?? "later";
    this.element.classList.toggle("open", this.#open);
    fill(
      this.element,
      h(
        "button.entry-head",
        { "aria-expanded": String(this.#open), "data-key": "head" },
        speaker(message),
        h("span.hint.grow", `#${this.seq} · ${t("{n} token|{n} tokens", { n: message.tokens })}`),
        message.status === "incomplete" && h("span.chip", t("Incomplete")),
        message.pinned && mark !== "pinned" && h("span.chip", t("Pinned now")),
        mark && badge(mark, label),
      ),
      messageBody(message, partly ? spans : []),
      this.#open && h(".why", mark && h("p", explain(turn, this.seq, partly && spans.length > 0)), this.#actions()),
    );
  }

  #clicked({ target }) {
    const onHead = target.closest(".entry-head");
    if (!onHead && (target.closest("button, .why") || !getSelection().isCollapsed)) return;
    this.setOpen(!this.#open);
    updateQuery({ message: this.#open ? this.seq : null });
  }

  #actions() {
    const { pinned, created_at } = this.#message;
    return h(
      ".row",
      action(pinned ? t("Unpin") : t("Pin"), () => this.#pin(!pinned), { "data-key": "pin" }),
      action(t("Examine its turn"), () => this.#chosen.at(this.seq), { "data-key": "examine" }),
      action(t("Fork from here"), () => fork(this.#session, this.seq)),
      action(t("Erase"), () => this.#erase(), { kind: ".risky" }),
      h("span.hint", dateTime(created_at)),
    );
  }

  async #pin(pinned) {
    this.#message = await sessionApi(this.#session).own("PATCH", `/messages/${this.#message.id}`, { body: { pinned } });
    this.draw();
    toast(pinned ? t("Pinned. It will be in every prompt from now on.") : t("Unpinned"));
    await this.#chosen.sessionChanged();
  }

  async #erase() {
    const content = [
      h("blockquote.excerpt", textOf(this.#message).slice(0, 600)),
      h(
        "p",
        t("It is erased for good: here, in every fork that shares it, and from summaries, the index and the cache."),
      ),
      this.seq <= this.#session.fork_seq &&
        h(".notice.warn", t("This message is shared with the original session, which loses it too.")),
      h("p", t("Replies that repeat its words are not erased. Search for them afterwards.")),
    ];
    if (!(await dialog(t("Erase message #{seq}?", { seq: String(this.seq) }), content, { yes: t("Erase") }))) return;
    await sessionApi(this.#session).own("DELETE", `/messages/${this.#message.id}`);
    toast(t("Erased"));
    // Anything on the page may quote it.
    redraw();
  }
}

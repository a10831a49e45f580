// The playground's chat. It only shows the state, so a redraw loses nothing.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { action } from "../parts/actions.js";
import { form } from "../parts/controls.js";
import { messageBody, speaker } from "../parts/message.js";
import { empty, errorNotice } from "../parts/states.js";
import { replyLabels } from "../parts/turn-notes.js";

const NEAR_END_PIXELS = 60;

function bubble(message) {
  const { turn } = message;
  const labels = turn ? replyLabels(turn) : [];
  if (!labels.length && message.status === "incomplete") labels.push(t("Incomplete"));
  const figures =
    turn && !turn.cache.hit && t("Prompt {prompt_tokens} tokens · full history {full_history_tokens}", turn.context);
  return h(
    ".bubble",
    { "data-role": message.role },
    speaker(message),
    messageBody(message),
    h(
      "p.row.hint",
      labels.map((label) => h("span.chip", label)),
      figures || null,
    ),
  );
}

/** `ondraft` is called when the draft or the history changes. */
export function chat(state, { ondraft, suggestion }) {
  const welcome = empty(
    t("Start a conversation"),
    t("Write a message, or begin with a history that is already too long for its budget."),
    suggestion,
  );
  const log = h(".chat-log", { "role": "log", "tabindex": 0, "aria-label": t("Messages") });
  const streamed = h(".text", { dir: "auto" });
  const outcome = h(".outcome");
  const attributes = {
    "rows": 2,
    "aria-label": t("Message"),
    "placeholder": t("Enter sends; Shift+Enter adds a line"),
  };
  const input = h("textarea.grow", { ...attributes, oninput, onkeydown });
  // Two buttons in two places, so that a double click on one cannot land on the other.
  const send = h("button.primary", t("Send"));
  const stop = action(t("Stop"), () => state.reply?.stop());
  let drawn;

  function oninput() {
    state.draft = input.value;
    ondraft();
  }

  function onkeydown(event) {
    // Enter also confirms a choice in a Chinese input method, and Safari marks that one only by its key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    state.send();
  }

  function drawTurns({ messages, reply }) {
    const pending = reply && [
      bubble({ role: "user", content: reply.body.content }),
      h(".bubble", { "data-role": "assistant", "aria-busy": "true" }, speaker({ role: "assistant" }), streamed),
    ];
    fill(log, messages.length || reply ? [messages.map(bubble), pending] : welcome);
    if (input.value !== state.draft) input.value = state.draft;
    stop.hidden = !reply;
    send.setAttribute("aria-disabled", String(Boolean(reply)));
    if (drawn && !reply) ondraft();
  }

  function draw() {
    const { reply, error } = state;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PIXELS;
    const isNew = drawn !== reply;
    if (isNew) drawTurns(state);
    drawn = reply;
    fill(streamed, reply?.text);
    const lost = t("The connection is lost. The reply goes on at the service, and will appear here once it is back.");
    fill(outcome, reply?.isReconnecting && h(".notice.warn", { role: "status" }, lost), error && errorNotice(error));
    if (atEnd || (isNew && reply)) log.scrollTop = log.scrollHeight;
  }

  state.onchange = draw;
  draw();
  requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  return h(
    "section.card.chat",
    log,
    outcome,
    form(".row.composer", () => state.send(), input, stop, send),
  );
}

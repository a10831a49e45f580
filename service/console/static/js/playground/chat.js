// A streaming chat. A failed turn stores nothing, so its words go back into the box.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { updateQuery } from "../core/router.js";
import { form } from "../parts/controls.js";
import { messageBody, speaker } from "../parts/message.js";
import { empty, errorNotice } from "../parts/states.js";

const bubble = (message) => h(".bubble", { "data-role": message.role }, speaker(message), messageBody(message));

export function chat(state, messages, { onchange, suggestion }) {
  const welcome = empty(
    t("Start a conversation"),
    t("Write a message, or begin with a history that is already too long for its budget."),
    suggestion,
  );
  const log = h(
    ".chat-log",
    { "role": "log", "tabindex": 0, "aria-label": t("Messages") },
    messages.length ? messages.map(bubble) : welcome,
  );
  const outcome = h(".outcome");
  const button = h("button.primary", t("Send"));
  const attributes = {
    "rows": 2,
    "aria-label": t("Message"),
    "placeholder": t("Enter sends; Shift+Enter adds a line"),
  };
  const input = h("textarea.grow", { ...attributes, oninput: () => setDraft(input.value), onkeydown }, state.draft);
  let streaming = null;

  function setDraft(text) {
    if (input.value !== text) input.value = text;
    state.draft = text;
    onchange();
  }

  function onkeydown(event) {
    // Enter also confirms a choice in a Chinese input method, and Safari marks that one only by its key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    if (!streaming) send();
  }

  function keepingEndInView(change) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    change();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  async function stream(content, reply) {
    const text = reply.querySelector(".text");
    for await (const [name, data] of state.send(content, streaming.signal)) {
      if (name === "error") throw new Error(data.error.message);
      if (name === "delta") keepingEndInView(() => data.content && text.append(data.content));
      if (name === "done") {
        const figures = t("Prompt {prompt_tokens} tokens · full history {full_history_tokens}", data.context);
        return keepingEndInView(() =>
          fill(reply, speaker(data.message), messageBody(data.message), h("p.hint", figures)),
        );
      }
    }
    throw new Error(t("The service is not answering."));
  }

  async function send() {
    const content = input.value.trim();
    if (!content) return;
    const asked = bubble({ role: "user", content });
    const reply = h(
      ".bubble",
      { "data-role": "assistant", "aria-busy": "true" },
      speaker({ role: "assistant" }),
      h(".text", { dir: "auto" }),
    );
    streaming = new AbortController();
    input.value = "";
    updateQuery({ ask: null });
    welcome.remove();
    fill(outcome);
    fill(button, t("Stop"));
    log.append(asked, reply);
    log.scrollTop = log.scrollHeight;
    try {
      await stream(content, reply);
    } catch (error) {
      const stopped = streaming.signal.aborted;
      if (stopped && reply.querySelector(".text").textContent) reply.append(h("span.chip", t("Incomplete")));
      else {
        asked.remove();
        reply.remove();
        input.value ||= content;
        if (!stopped) fill(outcome, errorNotice(error));
      }
    }
    streaming = null;
    reply.removeAttribute("aria-busy");
    fill(button, t("Send"));
    setDraft(input.value);
  }

  requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  return h(
    "section.card.chat",
    log,
    outcome,
    form(".row.composer", () => (streaming ? streaming.abort() : send()), input, button),
  );
}

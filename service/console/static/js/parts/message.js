// What a message says, always as plain text. Images and files are named, and never fetched.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";

const COLLAPSED_CHARACTERS = 900;

export function speaker({ role, name }) {
  const roles = { user: t("User"), assistant: t("Assistant"), system: t("System"), tool: t("Tool") };
  return h("b.speaker", roles[role] ?? role, name ? ` · ${name}` : null);
}

export function textOf({ content }) {
  if (!Array.isArray(content)) return content ?? "";
  return content
    .filter((part) => part.type === "text")
    .map((part) => part.text)
    .join("\n");
}

/** `passages` are the stretches to mark, unless one is the whole text. */
export function messageBody(message, passages = []) {
  const text = textOf(message);
  const attached = Array.isArray(message.content) ? message.content.filter((part) => part.type !== "text") : [];
  const calls = [...(message.tool_calls ?? []).map((call) => call.function ?? call), message.function_call];
  return [
    text ? collapsible(text, passages, message.role === "tool" ? ".text.mono" : ".text") : null,
    attached.length > 0 &&
      h(
        ".row",
        attached.map((part) => h("span.chip", part.type)),
      ),
    calls
      .filter(Boolean)
      .map((call) => collapsible(`${call.name ?? call.type}(${call.arguments ?? ""})`, [], ".text.mono.call")),
  ];
}

export function collapsible(text, passages = [], selector = ".text") {
  const body = h(selector, { dir: "auto" });
  const reach = Math.max(COLLAPSED_CHARACTERS, ...passages.map((passage) => passage.end));
  // The service counts in code points, which take up to two of a JavaScript string's units.
  const head = Array.from(text.slice(0, 2 * reach))
    .slice(0, reach)
    .join("");
  if (head.length === text.length) return fill(body, marked(text, passages));
  let open = false;
  const button = h("button.link", { onclick: () => show(!open) });
  function show(whole) {
    open = whole;
    fill(body, marked(whole ? text : `${head}…`, passages));
    fill(button, whole ? t("Show less") : t("Show all"));
  }
  show(false);
  return [body, button];
}

function marked(text, passages) {
  if (!passages.length) return text;
  const characters = Array.from(text);
  const cut = (start, end) => characters.slice(start, end).join("");
  if (passages[0].end - passages[0].start === characters.length) return text;
  let done = 0;
  const pieces = passages.flatMap(({ start, end }) => {
    const before = cut(done, start);
    done = end;
    return [before, h("mark", cut(start, end))];
  });
  return [pieces, cut(done)];
}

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

function callsOf({ tool_calls, function_call }) {
  const calls = [...(tool_calls ?? []).map((call) => call.function ?? call.custom), function_call].filter(Boolean);
  return calls.map((call) => `${call.name}(${call.arguments ?? call.input ?? ""})`);
}

/** The text and then each call, on a line of its own: a report's offsets count in this. */
const blocksOf = (message) => [textOf(message), ...callsOf(message)].filter(Boolean);

/** Whether `spans` hold all the words of a message. */
export function coversAll(message, spans) {
  const characters = Array.from(blocksOf(message).join("\n"));
  for (const [start, end] of spans) characters.fill("", start, end);
  return !characters.join("").trim();
}

/** `spans` are the `[start, end]` stretches to mark. */
export function messageBody(message, spans = []) {
  const attached = Array.isArray(message.content) ? message.content.filter((part) => part.type !== "text") : [];
  const textStyle = message.role === "tool" ? ".text.mono" : ".text";
  let offset = 0;
  const blocks = blocksOf(message).map((text, place) => {
    const length = spans.length && Array.from(text).length;
    const own = spans
      .map((span) => span.map((at) => Math.max(0, Math.min(length, at - offset))))
      .filter(([start, end]) => start < end);
    offset += length + 1;
    return collapsible(text, own, place === 0 && textOf(message) ? textStyle : ".text.mono.call");
  });
  return [
    message.reasoning_content
      ? h("details.original", h("summary", t("Reasoning")), collapsible(message.reasoning_content))
      : null,
    blocks,
    message.refusal ? collapsible(message.refusal) : null,
    attached.length > 0 &&
      h(
        ".row",
        attached.map((part) => h("span.chip", part.type)),
      ),
  ];
}

export function collapsible(text, spans = [], selector = ".text") {
  const body = h(selector, { dir: "auto" });
  // A cut message keeps its end too, which must not unfold all that lies between.
  const reach = Math.max(
    COLLAPSED_CHARACTERS,
    Math.min(spans[0]?.[1] ?? 0, (spans[0]?.[0] ?? 0) + COLLAPSED_CHARACTERS),
  );
  // The service counts in code points, which take up to two of a JavaScript string's units.
  const head = Array.from(text.slice(0, 2 * reach))
    .slice(0, reach)
    .join("");
  if (head.length === text.length) return fill(body, marked(text, spans));
  let open = false;
  const button = h("button.link", { onclick: () => show(!open) });
  function show(whole) {
    open = whole;
    fill(body, marked(whole ? text : `${head}…`, spans));
    fill(button, whole ? t("Show less") : t("Show all"));
  }
  show(false);
  return [body, button];
}

function marked(text, spans) {
  if (!spans.length) return text;
  const characters = Array.from(text);
  const cut = (start, end) => characters.slice(start, end).join("");
  let done = 0;
  const pieces = spans.flatMap(([start, end]) => {
    const before = cut(done, start);
    done = end;
    return [before, start < characters.length && h("mark", cut(start, end))];
  });
  return [pieces, cut(done)];
}

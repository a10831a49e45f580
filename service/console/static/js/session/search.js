// Finds words in all that the session stores, and says whether the chosen turn's prompt held them.

import { sessionApi } from "../core/api.js";
import { debounced, fill, h } from "../core/dom.js";
import { drafts, withDraft } from "../core/drafts.js";
import { t } from "../core/i18n.js";
import { partNames } from "../parts/budget.js";
import { form } from "../parts/controls.js";
import { badge, explain, markOf, partsHolding } from "../parts/marks.js";
import { speaker } from "../parts/message.js";
import { empty } from "../parts/states.js";
import { paged } from "../parts/table.js";

export function searchBox(session, chosen, showMessage) {
  const label = t("What did it forget? Search, or go to #number");
  const results = h(".matches");
  const draftKey = `search:${session.id}`;
  const attributes = { "type": "search", "maxlength": 256, "placeholder": label, "aria-label": label };
  const input = withDraft(draftKey, h("input.grow", { ...attributes, oninput: debounced(search, 250) }));

  /** "#12" may be a message or a ticket, so it is both offered and searched for. */
  function seqAsked() {
    const seq = Number(/^#(\d{1,9})$/.exec(input.value.trim())?.[1]);
    return seq >= 1 && seq <= session.last_seq && seq;
  }

  function go(seq) {
    fill(results);
    showMessage(seq);
  }

  function match(found, page) {
    const [label, cause] = chosen.turn.context && page.in_prompt ? judge(chosen.turn, found.seq, page) : [];
    return h(
      "button.match",
      { type: "button", onclick: () => go(found.seq) },
      h("span.row", speaker(found), h("span.hint.grow", `#${found.seq}`), label),
      h("span.excerpt", found.before, h("mark.found", found.found), found.after),
      cause && h("span.hint", cause),
    );
  }

  function draw(page) {
    if (page.total || page.elsewhere.length)
      return [findings(chosen.turn, page), page.data.map((found) => match(found, page))];
    const scope = t(
      "Every message, tool call, summary and cached answer of this session was searched. Other sessions were not.",
    );
    return [page.in_prompt?.length > 0 && findings(chosen.turn, page), empty(t("Nothing matches"), scope)];
  }

  function search() {
    const [query, seq] = [input.value.trim(), seqAsked()];
    if (!query || query === "#") return fill(results);
    const turn = chosen.isPreview ? { content: chosen.question } : { turn: chosen.turn.seq };
    const load = (after, signal) =>
      sessionApi(session).admin("POST", "/search", { body: { query, after: Number(after ?? 0), ...turn }, signal });
    const jump =
      seq &&
      h("button.match", { type: "button", onclick: () => go(seq) }, t("Go to message #{seq}", { seq: String(seq) }));
    return fill(results, jump || null, paged(load, draw));
  }

  function submit() {
    if (!seqAsked()) return search();
    go(seqAsked());
    input.value = "";
    return drafts.delete(draftKey);
  }

  chosen.watch(() => results.firstChild && search());
  const element = form(".finder", submit, input, results);
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    fill(results);
    input.focus();
  });
  return element;
}

/** A match's badge and its cause. They speak of the words that were found, and not of the rest of the message. */
function judge(turn, seq, { in_prompt: parts, exact }) {
  const mark = markOf(turn, seq);
  const own = partsHolding(turn.context, seq);
  if (["reply", "later", "not_sent"].includes(mark)) return [badge(mark), explain(turn, seq)];
  if (own.some((part) => parts.includes(part))) return [badge(mark, t("In the prompt")), explain(turn, seq)];
  if (parts.length) return [badge("later", t("Elsewhere in the prompt")), own.length ? null : explain(turn, seq)];
  if (!exact && ["summarised", "folded"].includes(mark)) return [badge(mark), explain(turn, seq)];
  const cause = own.length
    ? t("Part of this message was sent, but these words were not in the prompt.")
    : explain(turn, seq);
  return [badge("left_out", t("Not in the prompt")), cause];
}

function findings(turn, { total, elsewhere, in_prompt: parts, exact }) {
  const places = {
    summary: t("a summary"),
    cache: t("the cache"),
    settings: t("the session's settings"),
    profile: t("the user's profile"),
  };
  const list = (names) => names.join(t(", "));
  return h(
    ".findings",
    h("strong", t("{n} message matches.|{n} messages match.", { n: total })),
    elsewhere.length > 0 &&
      h("span", t("Also stored in: {places}.", { places: list(elsewhere.map((each) => places[each])) })),
    parts && h("span", promptFinding(turn, list(parts.map((part) => partNames()[part] ?? t("History tool"))), exact)),
  );
}

function promptFinding(turn, parts, exact) {
  if (turn.cache?.hit) return t("The reply came from the cache, so this prompt was not sent.");
  if (parts) return t("These words were in the prompt: {parts}.", { parts });
  return exact
    ? t("These words were not in the prompt.")
    : t("These words are not in what can still be rebuilt of the prompt.");
}

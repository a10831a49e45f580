// Corrects a summary. The draft outlives tabs and languages, and a summary that arrives meanwhile does not block it.

import { sessionApi } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { drafts } from "../core/drafts.js";
import { t } from "../core/i18n.js";
import { action, toast } from "../parts/actions.js";
import { errorNotice } from "../parts/states.js";
import { diff } from "./diff.js";

const draftKey = (session) => `summary:${session.id}`;

export const isEditing = (session) => drafts.has(draftKey(session));

/** `base` is the version that the text was made from. */
export const startEditing = (session, base) => drafts.set(draftKey(session), { base, text: base.text });

/** `onclose(saved)` is called once the draft is saved or given up. */
export function summaryEditor(session, onclose) {
  const [api, draft] = [sessionApi(session), drafts.get(draftKey(session))];
  const attributes = { "rows": 14, "aria-label": t("Summary"), "oninput": () => (draft.text = input.value) };
  const input = h("textarea", attributes, draft.text);
  const outcome = h(".sections.outcome");

  function close(saved) {
    drafts.delete(draftKey(session));
    return onclose(saved);
  }

  async function save() {
    try {
      await api.admin("PUT", "/summary", { body: { text: draft.text, version: draft.base.version } });
    } catch (error) {
      const isStale = ["summary_changed", "session_changed"].includes(error.code);
      return isStale ? catchUp(await api.admin("GET", "/summary")) : fill(outcome, errorNotice(error));
    }
    toast(t("Saved as a new version"));
    return close(true);
  }

  /** New chapters are joined to the draft. Any other change is shown, for the operator to take in or overrule. */
  function catchUp(latest) {
    const [before, after] = [draft.base.text, latest.text ?? ""];
    const onlyGrew = after.startsWith(before);
    if (onlyGrew) input.value = draft.text += after.slice(before.length);
    draft.base = { ...latest, text: after };
    const advice = onlyGrew
      ? t("A newer summary arrived. What it adds is now at the end of your text. Check it, and save again.")
      : t("A newer summary arrived, with the changes below. Take in what you need, and save again to replace it.");
    fill(
      outcome,
      h(".notice.warn", { role: "alert" }, advice),
      !onlyGrew && h(".text.summary-text", diff(before, after)),
    );
  }

  return h(
    ".sections",
    h("p.hint", t("Your text becomes the next version. Later summaries build on it.")),
    input,
    outcome,
    h(
      ".row.end",
      action(t("Cancel"), () => close(false)),
      action(t("Save"), save, { kind: ".primary" }),
    ),
  );
}

// The prompt of the chosen turn, and whether it is still exactly what was sent.

import { sessionApi } from "../core/api.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { promptView } from "../parts/prompt.js";
import { errorNotice, region } from "../parts/states.js";

const caveatTexts = () => ({
  erased: t("Messages that it held have been erased."),
  summary_gone: t("The summary that it used has been erased."),
  system_changed: t("Its system prompt was given for that call alone, or has changed since."),
  background: t("Its background was never stored."),
  history_tool: t("This is its first prompt. What the model then looked up in the history is not shown."),
  profile_changed: t("An entry of the profile that it held has been corrected or removed."),
  model_unavailable: t("Its model is not available, so the provider's formatting is not applied."),
});

function fidelity({ exact, caveats }, turn) {
  if (!exact) {
    return h(
      ".notice.warn",
      h("strong", t("This is not exactly what was sent")),
      h(
        "ul",
        caveats.map((caveat) => h("li", caveatTexts()[caveat])),
      ),
    );
  }
  return h(
    ".notice",
    turn.cache.hit
      ? t("The reply came from the cache, so this prompt was not sent.")
      : t("The exact messages, rebuilt from the log. Tool definitions are not stored."),
  );
}

export function sentPrompt(session, { turn, isPreview }) {
  if (turn.error) return errorNotice(turn.error);
  if (isPreview) return promptView(turn, turn.context);
  return region(
    (signal) => sessionApi(session).admin("GET", `/turns/${turn.seq}/prompt`, { signal }),
    (prompt) => h(".sections", fidelity(prompt, turn), promptView(prompt, turn.context)),
  );
}

// What each strategy makes of the same history and budget.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { dialog } from "../parts/actions.js";
import { budgetBar } from "../parts/budget.js";
import { historyMap } from "../parts/history-map.js";
import { promptView } from "../parts/prompt.js";
import { errorNotice } from "../parts/states.js";
import { STRATEGIES } from "./state.js";

const descriptions = () => ({
  tail: t("The newest messages that fit. Under a prompt cap, the system prompt is dropped first."),
  system_first: t("The system prompt, then the newest messages that fit."),
  window: t("The system prompt, then the newest whole exchanges."),
  summary: t("A rolling summary, then what it does not cover yet."),
  memory: t("The user's own words, a summary, and what the question recalls."),
});

/** Without a summary, the strategies that use one look like a plain window. */
function summaryNote({ strategy, summary_version, left_out }) {
  if (summary_version || !["summary", "memory"].includes(strategy)) return null;
  return left_out.length
    ? t("No summary is in this prompt yet: none has been written, or it has no room.")
    : t("Everything fits, so no summary is needed.");
}

function outcome(strategy, preview) {
  if (preview.error) return errorNotice(preview.error);
  const show = () =>
    dialog(t("The prompt under {strategy}", { strategy }), promptView(preview, preview.context), { wide: true });
  return [
    budgetBar(preview.context, { legend: false }),
    h("div", historyMap(preview.context), h("p.hint", summaryNote(preview.context))),
    h("button", { "onclick": show, "data-key": strategy }, t("Show the prompt")),
  ];
}

/** `result` is null while there is no history. */
export function comparison(result, inUse) {
  const card = (strategy) =>
    h(
      "article.card.strategy",
      { "aria-label": strategy, "aria-current": strategy === inUse && "true" },
      h("div", h("h3.mono", strategy), h("p.hint", descriptions()[strategy])),
      result && outcome(strategy, result[strategy]),
    );
  return h(".strategies", STRATEGIES.map(card));
}

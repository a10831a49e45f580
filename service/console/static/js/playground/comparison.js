// What each strategy makes of the same history and budget.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { dialog } from "../parts/actions.js";
import { budgetBar } from "../parts/budget.js";
import { historyMap } from "../parts/history-map.js";
import { promptView } from "../parts/prompt.js";
import { notice, errorNotice } from "../parts/states.js";
import { STRATEGIES } from "./state.js";

const descriptions = () => ({
  tail: t("The newest messages that fit. The system prompt goes first."),
  system_first: t("The system prompt, then the newest messages that fit."),
  window: t("The system prompt, then the newest whole exchanges."),
  summary: t("A rolling summary, then what it does not cover yet."),
  memory: t("The summary, and earlier words recalled for the question."),
});

function outcome(strategy, preview) {
  if (preview.error) return errorNotice(preview.error);
  const show = () =>
    dialog(t("The prompt under {strategy}", { strategy }), promptView(preview, preview.context), { wide: true });
  return [
    budgetBar(preview.context, { legend: false }),
    historyMap(preview.context),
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
      result && outcome(strategy, result.previews[strategy]),
    );
  return h(
    ".sections",
    h(".strategies", STRATEGIES.map(card)),
    result?.pending && notice(t("Background work is under way.")),
  );
}

// The answer to "why did it forget that?", for the chosen turn.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { budgetBar, providerUsage } from "../parts/budget.js";
import { heading } from "../parts/controls.js";
import { historyMap } from "../parts/history-map.js";
import { countOf, markRanges, whyLeftOut } from "../parts/marks.js";
import { errorNotice, notice } from "../parts/states.js";
import { replyLabels, turnNotes } from "../parts/turn-notes.js";

/** The worst loss, as a tone, a title and a cause. */
function verdict({ context: report, cache }) {
  if (cache?.hit)
    return [
      "not_sent",
      t("The model was not called"),
      t("The reply came from the cache, so this prompt was not sent."),
    ];
  const ranges = markRanges(report);
  const [lost, summarised, folded] = [ranges.left_out, ranges.summarised, ranges.folded].map(countOf);
  const cut = report.clipped.length + report.excerpted.length;
  const quoted = countOf(ranges.kept) + countOf(ranges.recalled) + countOf(ranges.looked_up);
  if (lost) {
    const title = t("{n} message was left out of the prompt|{n} messages were left out of the prompt", { n: lost });
    return ["left_out", title, whyLeftOut(report, ranges.left_out[0][0])];
  }
  if (summarised) {
    const title = t("{n} message stood only in the summary|{n} messages stood only in the summary", { n: summarised });
    return [
      "summarised",
      title,
      t("The model cannot know what summary v{version} omits.", { version: report.summary_version }),
    ];
  }
  if (folded) {
    const title = t("{n} message of a tool loop was folded|{n} messages of tool loops were folded", { n: folded });
    return ["folded", title, t("The prompt held a short record of those steps in their place.")];
  }
  if (cut || quoted) {
    const title = t("{n} message was clipped or quoted|{n} messages were clipped or quoted", { n: cut + quoted });
    return ["clipped", title, t("Where only some words were in the prompt, the transcript marks them.")];
  }
  return ["verbatim", t("Nothing was forgotten"), t("Every message was in the prompt, whole.")];
}

export function overview(chosen, showMessage) {
  const element = h(".sections");
  function draw() {
    const { turn } = chosen;
    if (turn.error) return fill(element, errorNotice(turn.error));
    const [tone, title, cause] = verdict(turn);
    const labels = replyLabels(turn).map((label) => h("span.chip", label));
    const wasSent = !chosen.isPreview && !turn.cache.hit;
    return fill(
      element,
      h(".verdict", { "data-tone": tone }, h(".row", h("strong.grow", title), labels), h("p", cause)),
      turnNotes(turn).map((each) => notice(each)),
      h(
        "section",
        heading(
          wasSent ? t("What the model saw") : t("What the prompt would hold"),
          h("span.chip", turn.context.strategy),
        ),
        historyMap(turn.context, { onpick: showMessage }),
      ),
      h("section", heading(t("Budget")), budgetBar(turn.context), wasSent && providerUsage(turn.usage)),
    );
  }
  chosen.watch(draw);
  return draw();
}

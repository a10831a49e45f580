// The answer to "why did it forget that?", for the chosen turn.

import { fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { budgetBar } from "../parts/budget.js";
import { heading } from "../parts/controls.js";
import { countOf, markRanges, whyLeftOut } from "../parts/marks.js";
import { historyMap } from "../parts/history-map.js";
import { notice, errorNotice } from "../parts/states.js";

function verdict(report) {
  const ranges = markRanges(report);
  const [lost, summarised] = [countOf(ranges.left_out), countOf(ranges.summarised)];
  if (lost) {
    const title = t("{n} message was left out of the prompt|{n} messages were left out of the prompt", { n: lost });
    return ["left_out", title, whyLeftOut(report, ranges.left_out[0][0])];
  }
  if (summarised) {
    const title = t("{n} message stood only in the summary|{n} messages stood only in the summary", { n: summarised });
    const version = report.summary_version;
    return [
      "summarised",
      title,
      t("None was left out, but the model cannot know what summary v{version} omits.", { version }),
    ];
  }
  return ["verbatim", t("Nothing was forgotten"), t("Every message was in the prompt.")];
}

function remarks({ context: report, cache, finish_reason }) {
  const foreign = report.recalled.filter((each) => each.foreign).length;
  return [
    cache?.hit && t("The reply came from the cache, so this prompt was not sent."),
    finish_reason === "low_confidence" && t("The reply was stopped early for low confidence."),
    finish_reason === "length" && t("The reply ran into its output limit."),
    report.strategy === "tail" &&
      !report.tokens.system &&
      report.left_out.length > 0 &&
      t("Under “tail”, any system prompt is the first to go."),
    report.clipped.length > 0 &&
      t("{n} message was clipped to fit.|{n} messages were clipped to fit.", { n: report.clipped.length }),
    report.summary_clipped_to !== null && t("The summary was clipped to fit."),
    report.background_clipped_to !== null && t("The background was clipped to fit."),
    foreign > 0 &&
      t(
        "{n} passage was recalled from this user's other sessions.|{n} passages were recalled from this user's other sessions.",
        { n: foreign },
      ),
  ].filter(Boolean);
}

export function overview(chosen, showMessage) {
  const element = h(".sections");
  function draw() {
    const { context: report, error } = chosen.turn;
    if (error) return fill(element, errorNotice(error));
    const [tone, title, cause] = verdict(report);
    return fill(
      element,
      h(".verdict", { "data-tone": tone }, h("strong", title), h("p", cause)),
      remarks(chosen.turn).map((remark) => notice(remark)),
      h(
        "section",
        heading(t("What the model saw"), h("span.chip", report.strategy)),
        historyMap(report, { onpick: showMessage }),
      ),
      h("section", heading(t("Budget")), budgetBar(report)),
    );
  }
  chosen.watch(draw);
  return draw();
}

// Reads a turn's report: what became of each message, and why.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";

export const markNames = () => ({
  verbatim: t("Verbatim"),
  pinned: t("Pinned"),
  recalled: t("Recalled"),
  summarised: t("Summarised"),
  left_out: t("Left out"),
  reply: t("Reply"),
  later: t("Later"),
});

const holds = (ranges, seq) => ranges.some(([first, last]) => first <= seq && seq <= last);

export const passagesOf = (report, seq) => report.recalled.filter((each) => !each.foreign && each.seq === seq);

/** The seqs of each mark as ranges. No seq is in two, so that the counts add up to the history. */
export function markRanges(report) {
  const own = report.recalled.filter((each) => !each.foreign).map((each) => each.seq);
  const recalled = [...new Set(own)].filter((seq) => !report.pinned.includes(seq));
  const singles = [...report.pinned, ...recalled].sort((a, b) => a - b);
  return {
    verbatim: without(report.verbatim, singles),
    pinned: report.pinned.map((seq) => [seq, seq]),
    recalled: recalled.map((seq) => [seq, seq]),
    summarised: without(report.summarised, singles),
    left_out: sentEverything(report) ? [] : report.left_out,
  };
}

/** Ranges also span erased messages, so one at the very start would otherwise seem to have been left out. */
const sentEverything = ({ tokens, prompt_tokens, full_history_tokens }) =>
  prompt_tokens === full_history_tokens && !tokens.summary && !tokens.recalled;

function without(ranges, seqs) {
  return ranges.flatMap(([first, last]) => {
    const cuts = [first - 1, ...seqs.filter((seq) => first <= seq && seq <= last), last + 1];
    return cuts
      .slice(1)
      .map((cut, place) => [cuts[place] + 1, cut - 1])
      .filter(([start, end]) => start <= end);
  });
}

export const countOf = (ranges) => ranges.reduce((sum, [first, last]) => sum + last - first + 1, 0);

/** `turn` is a past turn, or a preview, which has a `context` and no `seq`. */
export function markOf(turn, seq) {
  const report = turn.context;
  if (seq === turn.seq) return "reply";
  if (report.pinned.includes(seq)) return "pinned";
  if (passagesOf(report, seq).length) return "recalled";
  return ["verbatim", "summarised", "left_out"].find((mark) => holds(report[mark], seq)) ?? "later";
}

export const badge = (mark) => h("span.badge", { "data-tone": mark }, markNames()[mark]);

export function explain(turn, seq) {
  const report = turn.context;
  const clipped = report.clipped.includes(seq) || report.excerpted.includes(seq);
  switch (markOf(turn, seq)) {
    case "reply":
      return t("This is the reply of the chosen turn.");
    case "later":
      return t("It was written after the chosen turn.");
    case "verbatim":
      return clipped ? t("It was in the prompt, but clipped to fit.") : t("The model saw it word for word.");
    case "pinned":
      return clipped ? t("It was pinned, but only part of it fitted.") : t("It was pinned, so the model saw it.");
    case "recalled":
      return t("Recall brought it back for this question. Where words are marked, the model saw only those.");
    case "summarised":
      return withRecall(
        report,
        t("The model saw only what summary v{version} kept of it.", { version: report.summary_version }),
      );
    default:
      return withRecall(report, whyLeftOut(report, seq));
  }
}

export function whyLeftOut(report, seq) {
  if (seq >= report.turn_seq) return t("The tool loop outgrew the budget, and its oldest steps were dropped.");
  if (report.verbatim.some(([first]) => first < seq)) return t("A tool result cannot be sent without its call.");
  if (!["summary", "memory"].includes(report.strategy)) {
    return t("The “{strategy}” strategy keeps only the newest messages that fit: no summary, no recall.", report);
  }
  return report.summary_version
    ? t("The budget was full, and the summary had not reached that far yet.")
    : t("The budget was full, and no summary was ready or had room.");
}

function withRecall(report, cause) {
  return report.strategy === "memory" ? t("{cause} Recall did not pick it for this question.", { cause }) : cause;
}

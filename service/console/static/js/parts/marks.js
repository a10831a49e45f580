// Reads a turn's report: how each message stood in the prompt, and why. A turn may be a preview, which has no `seq`.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";

export const markNames = () => ({
  verbatim: t("Verbatim"),
  clipped: t("Clipped"),
  pinned: t("Pinned"),
  kept: t("Kept words"),
  recalled: t("Recalled"),
  looked_up: t("Looked up"),
  folded: t("Folded steps"),
  summarised: t("Summarised"),
  left_out: t("Left out"),
  not_sent: t("Not sent"),
  reply: t("Reply"),
  later: t("Later"),
});

const MARK_OF_REASON = {
  new: "verbatim",
  recent: "verbatim",
  pinned: "pinned",
  pinned_keyword: "pinned",
  pinned_preference: "pinned",
  folded: "folded",
  summarised: "summarised",
};

const markOfReason = (reason) => MARK_OF_REASON[reason] ?? "left_out";

const reasonOf = (report, seq) => report.reasons.find(([first, last]) => first <= seq && seq <= last)?.[2];

/** `[seq, start, end]` of each quotation from this session. */
const ownQuotes = (quotes) => quotes.filter((each) => !each.foreign).map(({ seq, start, end }) => [seq, start, end]);
const recalled = (report) => ownQuotes(report.recalled);
const kept = (report) => (report.kept ?? []).filter(([, , , otherSession]) => !otherSession);
const lookedUp = (report) => ownQuotes(report.history_tool?.lookups.flatMap((each) => each.quoted) ?? []);

/** The marks of single messages, which overrule those of their ranges. Each loop overrules the one before. */
function singleMarks(report) {
  const marks = new Map();
  for (const [seq] of kept(report)) marks.set(seq, "kept");
  for (const [seq] of recalled(report)) marks.set(seq, "recalled");
  for (const [seq] of lookedUp(report))
    if (markOfReason(reasonOf(report, seq)) !== "verbatim") marks.set(seq, "looked_up");
  for (const seq of report.pinned) marks.set(seq, "pinned");
  for (const seq of report.clipped) marks.set(seq, "clipped");
  return marks;
}

/** The seqs of each mark as ranges. No seq is in two, so that the counts add up to the history. */
export function markRanges(report) {
  const singles = singleMarks(report);
  const ranges = {
    verbatim: [],
    clipped: [],
    pinned: [],
    kept: [],
    recalled: [],
    looked_up: [],
    folded: [],
    summarised: [],
    left_out: [],
  };
  const seqs = [...singles.keys()].sort((a, b) => a - b);
  for (const seq of seqs) ranges[singles.get(seq)].push([seq, seq]);
  for (const [first, last, reason] of report.reasons) {
    if (reason !== "erased") ranges[markOfReason(reason)].push(...without(first, last, seqs));
  }
  return ranges;
}

function without(first, last, seqs) {
  const cuts = [first - 1, ...seqs.filter((seq) => first <= seq && seq <= last), last + 1];
  return cuts
    .slice(1)
    .map((cut, place) => [cuts[place] + 1, cut - 1])
    .filter(([start, end]) => start <= end);
}

export const countOf = (ranges) => ranges.reduce((sum, [first, last]) => sum + last - first + 1, 0);

export function markOf(turn, seq) {
  if (seq === turn.seq) return "reply";
  const reason = reasonOf(turn.context, seq);
  if (!reason) return "later";
  return turn.cache?.hit ? "not_sent" : (singleMarks(turn.context).get(seq) ?? markOfReason(reason));
}

/** The `[start, end]` stretches of a message that the prompt held, in order; null unless it was quoted or cut. */
export function spansSent(turn, seq) {
  const { context: report } = turn;
  const mark = markOf(turn, seq);
  const shown = report.shown.find((each) => each.seq === seq)?.spans;
  if (!(["kept", "recalled", "looked_up"].includes(mark) || (shown && mark !== "not_sent"))) return null;
  const quoted = [...kept(report), ...recalled(report), ...lookedUp(report)]
    .filter((each) => each[0] === seq)
    .map((each) => each.slice(1));
  const merged = [];
  for (const [start, end] of [...(shown ?? []), ...quoted].sort((a, b) => a[0] - b[0])) {
    if (start <= merged.at(-1)?.[1]) merged.at(-1)[1] = Math.max(end, merged.at(-1)[1]);
    else merged.push([start, end]);
  }
  return merged;
}

/** The parts of the prompt in which a message's own words could have stood. */
export function partsHolding(report, seq) {
  const reason = reasonOf(report, seq);
  const inPlace = ["verbatim", "pinned"].includes(markOfReason(reason));
  return [
    inPlace && ["pinned", "recent", "new"],
    reason === "folded" && ["recent", "new"],
    kept(report).some((each) => each[0] === seq) && "kept",
    recalled(report).some((each) => each[0] === seq) && "recalled",
    lookedUp(report).some((each) => each[0] === seq) && "history_tool",
  ]
    .flat()
    .filter(Boolean);
}

export const badge = (mark, label = markNames()[mark]) => h("span.badge", { "data-tone": mark }, label);

/** `partly` says that only some of the message's words were sent. */
export function explain(turn, seq, partly = false) {
  const { context: report } = turn;
  const reason = reasonOf(report, seq);
  const cut = (cause) => (partly ? t("{cause} Only the marked words were in the prompt.", { cause }) : cause);
  const unquoted = (cause) =>
    report.strategy === "memory" ? t("{cause} Recall did not pick it for this question.", { cause }) : cause;
  const pinCauses = {
    pinned_keyword: t("It was pinned for holding a keyword."),
    pinned_preference: t("It was pinned for stating a preference."),
  };
  switch (markOf(turn, seq)) {
    case "reply":
      return turn.cache.hit ? t("This reply came from the cache.") : t("This is the reply of the chosen turn.");
    case "later":
      return t("It was written after the chosen turn.");
    case "not_sent":
      return t("The reply came from the cache, so this prompt was not sent.");
    case "verbatim":
      return t("It was in the prompt word for word.");
    case "clipped":
      return cut(t("It was clipped to fit."));
    case "pinned":
      return cut(pinCauses[reason] ?? t("It was pinned."));
    case "kept":
      return cut(t("The user's older words are kept in every prompt, as far as they fit."));
    case "recalled":
      return cut(t("Recall brought it back for this question."));
    case "looked_up":
      return cut(t("The model fetched it with the history tool."));
    case "folded":
      return t("This tool step was folded: the prompt held at most a line about it, and its identifiers.");
    case "summarised":
      return unquoted(
        t("The prompt held only what summary v{version} kept of it.", { version: report.summary_version }),
      );
    default:
      return unquoted(whyLeftOut(report, seq));
  }
}

export function whyLeftOut(report, seq) {
  const causes = {
    no_call: t("A tool result cannot be sent without its call."),
    loop_over_budget: t("The tool loop outgrew the budget, and its oldest steps were dropped."),
    summary_over_budget: t("The budget had no room for the summary that covers it."),
    summary_pending: t("The budget was full, and no summary had reached that far yet."),
  };
  return (
    causes[reasonOf(report, seq)] ??
    t("The “{strategy}” strategy keeps only the newest messages that fit: no summary, no recall.", report)
  );
}

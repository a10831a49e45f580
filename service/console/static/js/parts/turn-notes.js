// What else is worth knowing of a turn: where its reply came from, how it ended, and what its prompt lacked.

import { t } from "../core/i18n.js";
import { headline } from "./errors.js";

/** Short labels for a reply that is not simply the model's whole answer. */
export function replyLabels({ cache, finish_reason, fallback, model }) {
  const endings = {
    length: t("Reached its output limit"),
    low_confidence: t("Stopped early as unsure"),
    cancelled: t("Stopped"),
    content_filter: t("Cut by the provider's filter"),
  };
  return [
    cache?.hit && t("From the cache"),
    endings[finish_reason],
    fallback && t("Fallback: {model}", { model }),
  ].filter(Boolean);
}

function lookupNote({ lookups, rounds }) {
  const count = (action) => lookups.filter((each) => each.action === action).length;
  const counts = { searches: count("search"), reads: count("read"), refused: count("refused"), calls: rounds.length };
  return t("History tool: searches {searches} · reads {reads} · refused {refused} · extra model calls {calls}", counts);
}

export function turnNotes({ context: report, cache, fallback }) {
  const foreign =
    report.recalled.filter((each) => each.foreign).length + (report.kept ?? []).filter((each) => each[3]).length;
  const failure = ({ model, code }) =>
    t("{model} did not answer. {cause}", { model, cause: headline({ code, message: code }) });
  return [
    ...(fallback?.failures.map(failure) ?? []),
    report.history_tool?.lookups.length > 0 && lookupNote(report.history_tool),
    cache?.stored && t("The reply was stored in the response cache."),
    report.strategy === "tail" &&
      !report.tokens.system &&
      report.left_out.length > 0 &&
      t("Under “tail”, any system prompt is the first to go."),
    report.summary_clipped_to !== null && t("The summary was clipped to fit."),
    report.background_clipped_to !== null && t("The background was clipped to fit."),
    foreign > 0 &&
      t("{n} passage came from this user's other sessions.|{n} passages came from this user's other sessions.", {
        n: foreign,
      }),
  ].filter(Boolean);
}

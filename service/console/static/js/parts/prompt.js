// A prompt, message by message.

import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { copyButton } from "./actions.js";
import { partNames } from "./budget.js";
import { messageBody, speaker } from "./message.js";

const line = (message) => h(".said", speaker(message), h("div", messageBody(message)));

/** `parts`, which a past turn has and a preview lacks, groups the messages. */
export function promptView({ messages, parts }, report) {
  const section = ([part, held]) =>
    held.length > 0 &&
    h(
      "details.part",
      { "data-tone": part, "open": part !== "recent" || held.length <= 6 },
      h(
        "summary",
        h("b", partNames()[part] ?? part),
        h(
          "span.hint",
          t("{n} message|{n} messages", { n: held.length }),
          " · ",
          t("{n} token|{n} tokens", { n: report.tokens[part] }),
        ),
      ),
      held.map(line),
    );
  return h(
    ".prompt",
    parts ? Object.entries(parts).map(section) : messages.map(line),
    h(".row.end", copyButton(t("Copy as JSON"), JSON.stringify(messages, null, 2))),
  );
}

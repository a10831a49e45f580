// One session: its transcript beside the turn that is being examined.

import { readSession } from "../core/api.js";
import { h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { link, updateQuery } from "../core/router.js";
import { tabbed } from "../parts/controls.js";
import { empty, region } from "../parts/states.js";
import { details } from "./details.js";
import { searchBox } from "./search.js";
import { growth } from "./growth.js";
import { header } from "./header.js";
import { overview } from "./overview.js";
import { sentPrompt } from "./sent-prompt.js";
import { turnPicker } from "./turn-picker.js";
import { summaries } from "./summaries.js";
import { Transcript } from "./transcript.js";
import { ChosenTurn } from "./turn.js";

export function sessionPage(id, query) {
  return region(async () => {
    const session = await readSession(id).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    if (!session) {
      const back = h("a.button", { href: link("sessions") }, t("Sessions"));
      return empty(t("There is no such session"), t("It may have been erased."), back);
    }
    const chosen = new ChosenTurn(session);
    await chosen.open(query);
    return layout(session, chosen, query);
  });
}

function layout(session, chosen, query) {
  const transcript = new Transcript(session, chosen, Number(query.message) || null);
  const showMessage = (seq) => {
    updateQuery({ message: seq });
    transcript.element.scrollIntoView({ block: "nearest" });
    return transcript.show(seq, { single: true });
  };
  const chart = growth(session, chosen);
  const report = overview(chosen, showMessage);
  let summaryTab;
  const tabs = tabbed(
    {
      overview: [t("Overview"), () => [report, chart]],
      prompt: [t("Prompt"), () => sentPrompt(session, chosen)],
      summary: [t("Summary"), () => (summaryTab ??= summaries(session, chosen, showMessage))()],
      details: [t("Details"), () => details(session)],
    },
    query.tab,
    (tab) => updateQuery({ tab }),
  );
  chosen.watch(() => tabs.current() === "prompt" && tabs.refresh());
  return [
    header(session),
    h(
      ".split",
      // First in the order of the Tab key, since the transcript may have no end in reach.
      h("section.card.inspector", { "aria-label": t("Chosen turn") }, turnPicker(chosen), tabs),
      h(
        "section.card.conversation",
        { "aria-label": t("Transcript") },
        searchBox(session, chosen, showMessage),
        transcript.element,
      ),
    ),
  ];
}

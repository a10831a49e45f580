// A chat beside its live budget, and the five strategies on the same history.

import { debounced, fill, h } from "../core/dom.js";
import { t } from "../core/i18n.js";
import { link, redraw } from "../core/router.js";
import { action } from "../parts/actions.js";
import { backgroundStatus } from "../parts/background.js";
import { budgetBar } from "../parts/budget.js";
import { heading } from "../parts/controls.js";
import { historyMap } from "../parts/history-map.js";
import { notice, errorNotice, region } from "../parts/states.js";
import { chat } from "./chat.js";
import { comparison } from "./comparison.js";
import { settingsPanel } from "./settings.js";
import { sampleHistory } from "./sample.js";
import { closePlayground, openPlayground } from "./state.js";

export const playgroundPage = (query) => region(() => openPlayground(query), layout);

function layout(state) {
  const previews = region((signal) => state.previews(signal), draw);
  const status = backgroundStatus(previews.reload);
  const live = h(".sections.live");
  const refresh = debounced(() => previews.isConnected && previews.reload(), 250);
  const inspect = h("a.button", { hidden: true }, t("Inspect this session"));
  const foreign = notice(
    t(
      "This is a real session. Comparing changes nothing, and your first message forks it. The fork belongs to the same user.",
    ),
  );

  function draw(result) {
    const own = result?.[state.strategy];
    const report = own?.context;
    if (state.session) status.check(state.session);
    inspect.hidden = !state.session;
    inspect.href = link(`sessions/${state.session?.id}`);
    foreign.hidden = !state.isForeign;
    if (report) fill(live, budgetBar(report), historyMap(report));
    else fill(live, own ? errorNotice(own.error) : h("p.hint", t("The budget appears with the first message.")));
    return comparison(result, state.strategy);
  }

  function newChat() {
    closePlayground();
    history.pushState(null, "", link("playground"));
    redraw();
  }

  async function loadSample() {
    await state.startWith(sampleHistory());
    redraw();
  }

  foreign.hidden = !state.isForeign;
  const sample = action(t("Load a sample history"), loadSample, { kind: ".primary" });
  return [
    h(
      ".page-head",
      h("h1.grow", t("Playground")),
      h(".row", inspect, h("button", { onclick: newChat }, t("New chat"))),
    ),
    foreign,
    h(
      ".bench",
      chat(state, { ondraft: refresh, suggestion: sample }),
      h("section.card.padded.sections", heading(t("Next prompt")), live, settingsPanel(state, refresh)),
    ),
    h("section.compare", heading(t("Five strategies, one history")), h(".sections", status, previews)),
  ];
}
